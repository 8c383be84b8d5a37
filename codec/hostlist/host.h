#pragma once

#include <cstdint>
#include <map>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

namespace rollcall::hostlist {

inline constexpr std::size_t kMaxHosts = 131'072;

// A host as the user wrote it, unresolved.
struct Host {
  std::string name;        // a name, or an IP address without brackets
  std::uint16_t port = 0;  // 0 where none was given
  std::string address;     // where to connect, if a host file gives it beside the name

  // `n1`, `n1:7950`, `::1` or `[::1]:7950`.
  [[nodiscard]] std::string to_string() const;

  bool operator==(const Host&) const = default;
};

// Whether `name` is a numeric IPv4 or IPv6 address, the latter with or without a `%zone`.
bool is_ip_address(std::string_view name);

// Returns `n1` for `n1.example.org`. An IP address is returned unchanged.
std::string_view get_short_name(std::string_view name);

// ASCII only, independent of the locale.
std::string to_lower_case(std::string_view name);

// Values by host name. Two names match if they are equal ignoring case, or one is the other's short
// name. `n1.a.org` and `n1.b.org` are different hosts.
template <typename Value>
class HostIndex {
 public:
  void insert(std::string_view name, Value value) {
    values_.emplace(to_lower_case(name), std::move(value));
  }
  // Removes the values inserted under `name` that satisfy `predicate`.
  void erase_if(std::string_view name, auto predicate) {
    for (auto [entry, end] = values_.equal_range(to_lower_case(name)); entry != end;) {
      entry = predicate(entry->second) ? values_.erase(entry) : std::next(entry);
    }
  }

  // Returns the first value whose name matches `name` and that satisfies `predicate`, or null.
  // Equal names come first.
  const Value* find_if(std::string_view name, auto predicate) const {
    const std::string key = to_lower_case(name);
    const std::string short_key(get_short_name(key));
    const auto variants = short_key != key ? values_.equal_range(short_key)
                                           : std::pair(values_.lower_bound(key + '.'),
                                                       values_.lower_bound(key + char('.' + 1)));
    for (const auto& [first, last] : {values_.equal_range(key), variants}) {
      for (const auto& [other, value] : std::ranges::subrange(first, last)) {
        // `192` is not the short name of an address.
        if (get_short_name(other) == short_key && predicate(value)) return &value;
      }
    }
    return nullptr;
  }

 private:
  std::multimap<std::string, Value> values_;
};

// Hosts in insertion order, deduplicated by name, as HostIndex matches it, and port. Each keeps its
// first unambiguous spelling.
class HostSet {
 public:
  // Returns whether the host is new.
  bool insert(Host host);
  // Throws std::invalid_argument if `hosts` is empty or has a number, or the set exceeds kMaxHosts.
  void insert_list(const std::vector<Host>& hosts);

  [[nodiscard]] const std::vector<Host>& get_hosts() const { return hosts_; }

 private:
  std::vector<Host> hosts_;
  std::vector<std::string> longest_names_;                   // parallel to hosts_
  std::map<std::uint16_t, HostIndex<std::size_t>> indexes_;  // by port
};

}  // namespace rollcall::hostlist
