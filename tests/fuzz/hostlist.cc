// Fuzzes host lists and host files: any text is rejected, or yields hosts that round-trip.

#include "codec/hostlist/hostlist.h"

#include <algorithm>
#include <stdexcept>

#include "tests/fuzz/require.h"

namespace rollcall::hostlist {
namespace {

// Round-tripping more hosts adds no coverage and reduces throughput.
constexpr std::size_t kMaxRoundTripHosts = 300;

std::vector<std::string> get_sorted_names(const std::vector<Host>& hosts) {
  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const Host& host : hosts) names.push_back(host.name);
  std::ranges::sort(names);
  return names;
}

void check_parser(auto parse, std::string_view text) {
  std::vector<Host> hosts;
  try {
    hosts = parse(std::string(text));
  } catch (const std::invalid_argument& error) {
    require_property(!std::string_view(error.what()).contains('\n'),
                     "an error message is one line");
    return;
  }
  require_property(hosts.size() <= kMaxHosts, "at most kMaxHosts hosts");
  if (hosts.size() > kMaxRoundTripHosts) return;

  std::string list;
  for (Host& host : hosts) {
    list.append(host.to_string()).append(",");
    host.address.clear();  // a list cannot express it
  }
  require_property(expand_hosts(list) == hosts, "hosts round-trip through to_string");
  if (std::ranges::any_of(hosts, &Host::port)) return;
  const std::vector<std::string> names = get_sorted_names(hosts);
  require_property(get_sorted_names(expand_hosts(compress_hosts(names))) == names,
                   "compression is lossless");
}

}  // namespace
}  // namespace rollcall::hostlist

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  rollcall::hostlist::check_parser(rollcall::hostlist::expand_hosts, text);
  rollcall::hostlist::check_parser(rollcall::hostlist::parse_host_file, text);
  return 0;
}
