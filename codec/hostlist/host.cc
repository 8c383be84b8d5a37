#include "codec/hostlist/host.h"

#include <format>
#include <stdexcept>
#include <utility>

#include "codec/base/address.h"
#include "codec/text/strings.h"

namespace rollcall::hostlist {

std::string Host::to_string() const {
  if (port == 0) return name;
  return name.contains(':') ? std::format("[{}]:{}", name, port) : std::format("{}:{}", name, port);
}

bool is_ip_address(std::string_view name) {
  if (name.contains(':')) name = name.substr(0, name.find('%'));
  return !name.contains('\0') && Address::parse_ip(std::string(name), 0).has_value();
}

std::string_view get_short_name(std::string_view name) {
  return name.contains('.') && !is_ip_address(name) ? name.substr(0, name.find('.')) : name;
}

std::string to_lower_case(std::string_view name) {
  std::string lower(name);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

bool HostSet::insert(Host host) {
  HostIndex<std::size_t>& index = indexes_[host.port];
  const auto accept_any = [](std::size_t) { return true; };
  if (const std::size_t* match = index.find_if(host.name, accept_any)) {
    if (hosts_[*match].address.empty()) hosts_[*match].address = host.address;
    // A short name matches only one qualified name: a second domain is a different host.
    if (std::string& name = longest_names_[*match]; name.size() < host.name.size()) {
      index.insert(host.name, *match);
      index.erase_if(std::exchange(name, host.name), accept_any);
    }
    return false;
  }
  // The short name is now ambiguous, so rename its entry to the qualified name that it matched.
  if (const std::size_t* other = index.find_if(get_short_name(host.name), accept_any)) {
    hosts_[*other].name = longest_names_[*other];
  }
  index.insert(host.name, hosts_.size());
  longest_names_.push_back(host.name);
  hosts_.push_back(std::move(host));
  return true;
}

void HostSet::insert_list(const std::vector<Host>& hosts) {
  if (hosts.empty()) throw std::invalid_argument("the list is empty; name a host, or leave it out");
  for (const Host& host : hosts) {
    // The resolver would read the `2` of `n1,2`, or the port of `n1 7951`, as an address.
    if (is_number(host.name)) {
      throw std::invalid_argument(std::format(
          "'{}' is a number, not a host; write a range as n[1,2], and a port as n1:7951",
          host.name));
    }
    insert(host);
  }
  if (hosts_.size() <= kMaxHosts) return;
  throw std::invalid_argument(
      std::format("the lists name more than {} hosts; name fewer", kMaxHosts));
}

}  // namespace rollcall::hostlist
