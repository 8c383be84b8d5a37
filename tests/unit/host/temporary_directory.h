#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace rollcall {

// Gives each test an empty directory.
class TemporaryDirectoryTest : public testing::Test {
 protected:
  ~TemporaryDirectoryTest() override { std::filesystem::remove_all(directory); }

  void write_file(const std::filesystem::path& relative_path, const std::string& text) const {
    std::filesystem::create_directories((directory / relative_path).parent_path());
    std::ofstream(directory / relative_path) << text;
  }

  const std::filesystem::path directory = [] {
    std::string pattern = testing::TempDir() + "rollcall.XXXXXX";
    return std::string(::mkdtemp(pattern.data()));
  }();
};

}  // namespace rollcall
