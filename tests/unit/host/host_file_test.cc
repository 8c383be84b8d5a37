#include "membership/host/host_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace rollcall::hostlist {
namespace {

TEST(HostFile, ErrorIncludesPath) {
  for (const auto& [path, message] : {std::pair("/no/such/file", "'/no/such/file': No such file"),
                                      {"/", "Is a directory"},
                                      {"/dev/null", "names no host"},
                                      {"/dev/zero", "more than 64 MiB"}}) {
    EXPECT_THAT([&] { read_host_file(path); },
                testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(message)));
  }
}

}  // namespace
}  // namespace rollcall::hostlist
