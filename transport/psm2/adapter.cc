#include "transport/psm2/adapter.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <format>
#include <ranges>
#include <string_view>
#include <tuple>

#include "transport/os/descriptor.h"
#include "transport/os/environment.h"
#include "transport/os/file.h"

namespace rollcall::psm2 {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCornelisVendorId = "0x434e";  // OPA100 has Intel's
// libpsm2 crashes with SIGBUS if its 4.3 MB segment does not fit.
constexpr std::uint64_t kMinFreeShmBytes = std::uint64_t{5} << 20;

// Parses the integer that follows `prefix` at the start of `text`.
std::optional<int> parse_leading_integer(std::string_view text, std::string_view prefix = {}) {
  int number = 0;
  if (!text.starts_with(prefix) ||
      std::from_chars(text.begin() + prefix.size(), text.end(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

// Returns an empty string on error.
std::string read_attribute(const std::string& directory, const std::string& name) {
  const Descriptor file(::open((directory + '/' + name).c_str(), O_RDONLY | O_CLOEXEC));
  return file ? read_descriptor(file.get(), 4096).value_or("") : "";
}

std::string get_base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Returns the sorted paths of the entries of `directory`; none on error.
std::vector<std::string> list_directory(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

// After a rename, only the names of the device's interrupts have its unit: `hfi1_1 kctxt0`.
std::optional<int> read_unit_from_interrupts(const std::string& directory) {
  const std::string sysfs = fs::path(directory).parent_path() / "../..";
  for (const std::string& irq : list_directory(directory + "/device/msi_irqs")) {
    const std::string name = read_attribute(sysfs, "kernel/irq/" + get_base_name(irq) + "/actions");
    if (const auto unit = parse_leading_integer(name, "hfi1_")) return unit;
  }
  return std::nullopt;
}

// Returns nullopt if `directory` is not an Omni-Path adapter's. `prefix` and the unit form the
// path of an adapter that was not renamed.
std::optional<Adapter> read_adapter(const std::string& directory, std::string_view prefix,
                                    int default_unit) {
  std::error_code ignored;
  const std::string driver = get_base_name(fs::read_symlink(directory + "/device/driver", ignored));
  std::optional<int> unit = parse_leading_integer(directory, prefix);
  if (driver.empty() ? !unit : driver != "hfi1" && driver != "hfi2") return std::nullopt;
  const std::optional<PortState> first_port = read_port_state(directory, 1);
  const std::optional<PortState> second_port = read_port_state(directory, 2);
  if (!first_port && !second_port) return std::nullopt;
  if (!unit) unit = read_unit_from_interrupts(directory);
  // CN5000 has two ports, of which most models use only the second.
  const bool uses_second_port = second_port > first_port;
  return Adapter{
      .directory = directory,
      .unit = unit.value_or(default_unit),
      .is_supported = driver != "hfi2" && !second_port &&
                      !read_attribute(directory, "device/vendor").starts_with(kCornelisVendorId),
      .port_number = uses_second_port ? 2 : 1,
      .port = uses_second_port ? *second_port : *first_port};
}

// Counts the CPUs in the adapter's `local_cpulist`, such as `0-17,36-53`; 0 if it is unknown.
int count_local_cpus(const Adapter& adapter) {
  int count = 0;
  for (const auto part :
       read_attribute(adapter.directory, "device/local_cpulist") | std::views::split(',')) {
    const std::string_view range(part);
    const std::optional<int> first = parse_leading_integer(range);
    const std::optional<int> last = parse_leading_integer(range.substr(range.find('-') + 1));
    if (first && last) count += *last - *first + 1;
  }
  return count;
}

// Selects the adapter with the most contexts beyond those that `task_count` tasks may need on it.
// libpsm2 gives a task an adapter on its own NUMA node, and tries no other if that one is full.
DeviceSelection select_by_spare_contexts(const std::vector<Adapter>& adapters, int task_count) {
  const bool is_multi_rail = parse_leading_integer(get_env("PSM2_MULTIRAIL")).value_or(0) != 0;
  struct {
    const Adapter* adapter = nullptr;
    int free_count = 0;
    int spare_count = 0;
  } best;
  int total_free_count = 0;
  for (const Adapter& adapter : adapters) {
    const int free_count =
        parse_leading_integer(read_attribute(adapter.directory, "nfreectxts")).value_or(0);
    const int local_cpu_count = is_multi_rail ? 0 : count_local_cpus(adapter);
    const int spare_count =
        free_count - (local_cpu_count > 0 ? std::min(task_count, local_cpu_count) : task_count);
    total_free_count += free_count;
    if (best.adapter == nullptr || spare_count > best.spare_count)
      best = {&adapter, free_count, spare_count};
  }
  if (total_free_count == 0) return {.error = "the adapter has no free context"};
  // A task with no adapter on its NUMA node uses any.
  if (best.spare_count <= 0 || total_free_count <= task_count) {
    return {.error =
                std::format("the {} free contexts of {} are reserved for the job's {} tasks; "
                            "if it has fewer on this node, set --psm2-reserve",
                            best.free_count, get_base_name(best.adapter->directory), task_count)};
  }
  return {.unit = best.adapter->unit, .directory = best.adapter->directory};
}

}  // namespace

// sysfs reports "1: DOWN", "2: INIT", "3: ARMED", "4: ACTIVE" or "5: ACTIVE_DEFER".
std::optional<PortState> read_port_state(const std::string& directory, int port_number) {
  const std::string text = read_attribute(directory, std::format("ports/{}/state", port_number));
  return parse_leading_integer(text).transform([](int number) {
    switch (number) {
      case 2: return PortState::kInit;
      case 3: return PortState::kArmed;
      case 4:
      case 5: return PortState::kActive;
      default: return PortState::kDown;
    }
  });
}

std::vector<Adapter> list_adapters() {
  std::string_view prefix = get_env("HFI_SYSFS_PATH");
  if (prefix.empty()) prefix = "/sys/class/infiniband/hfi1_";
  prefix = prefix.substr(0, prefix.find_last_not_of("0123456789") + 1);
  std::vector<Adapter> adapters;
  for (const std::string& path : list_directory(std::string(prefix.substr(0, prefix.rfind('/'))))) {
    if (auto adapter = read_adapter(path, prefix, int(adapters.size())))
      adapters.push_back(std::move(*adapter));
  }
  if (const int unit = parse_leading_integer(get_env("HFI_UNIT")).value_or(-1); unit >= 0)
    std::erase_if(adapters, [&](const Adapter& adapter) { return adapter.unit != unit; });
  std::ranges::sort(adapters, {}, [](const Adapter& adapter) {
    return std::tuple(!adapter.is_supported, adapter.port != PortState::kActive, adapter.unit);
  });
  return adapters;
}

DeviceSelection select_device(const transport::Psm2Options& options, bool reserve_contexts) {
  const std::string_view devices = get_env("PSM2_DEVICES");
  if (devices.contains("shm") && !devices.contains("hfi")) {
    struct statvfs space{};
    const bool is_full = ::statvfs("/dev/shm", &space) == 0 && space.f_blocks != 0 &&
                         space.f_bavail * space.f_frsize < kMinFreeShmBytes;
    return {.error = is_full ? "/dev/shm is full; free 5 MB there" : ""};
  }

  std::vector<Adapter> adapters = list_adapters();
  if (adapters.empty())
    return {.error = "this node has no Omni-Path adapter", .is_permanent = true};
  const std::string name = get_base_name(adapters[0].directory);
  if (!adapters[0].is_supported) {
    return {.error = name + " is a Cornelis CN5000 or later, which libpsm2 does not support",
            .is_permanent = true};
  }
  if (adapters[0].port != PortState::kActive) {
    return {.error = std::format(
                "the port of {} is {}, not active; check its cable and the fabric manager", name,
                to_name(adapters[0].port))};
  }
  std::erase_if(adapters, [](const Adapter& adapter) {
    return !adapter.is_supported || adapter.port != PortState::kActive;
  });
  const bool should_reserve = reserve_contexts && options.mode == transport::Psm2Mode::kAuto;
  const unsigned task_count = options.task_count.value_or(::sysconf(_SC_NPROCESSORS_ONLN));
  return select_by_spare_contexts(adapters, should_reserve ? int(task_count) : 0);
}

}  // namespace rollcall::psm2
