#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "codec/hostlist/host.h"

// Host lists as schedulers and MPI launchers write them. Bad input throws std::invalid_argument,
// whose text is one line with the position, the cause and the fix.
namespace rollcall::hostlist {

// Expands `n[001-003,007],r[0-1]_b[0-3]-ib,db:7951,[::1]:7950`, in order, without duplicates.
// A range may also be ClusterShell's `[10-14/2]`, or Ansible's `[01:03]`, `[1:9:2]` or `[a:f]`.
// Separators are commas, semicolons and whitespace. An empty list has no hosts.
std::vector<Host> expand_hosts(std::string_view list);

// Parses a scheduler's or launcher's host file, ignoring slot counts, settings and comments. Each
// line may be a list as for expand_hosts(), but `host:4` is a process count, so every port is 0.
// Also reads Grid Engine's PE_HOSTFILE, hosts(5), an Ansible INI inventory, an Open MPI rank file,
// and the host column of a table with a header row. Rejects input that has two possible meanings.
std::vector<Host> parse_host_file(std::string content);

// Formats `names` as `n[001-003,007],login`, for Slurm and expand_hosts(); sorted, deduplicated.
std::string compress_hosts(std::vector<std::string> names);

// Formats `numbers` as ranges such as `0-3,7`; sorted, deduplicated.
std::string compress_numbers(std::vector<std::uint64_t> numbers);

}  // namespace rollcall::hostlist
