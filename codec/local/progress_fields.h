#pragma once

#include "codec/capnp/field_mapping.h"
#include "codec/local/local.capnp.h"
#include "codec/local/progress.h"

// Maps the structs of progress.h to the schema. Only wire.cc includes it.
namespace rollcall::local::schema {

void map_fields(mapping::Wire<ReportProgress> auto wire, auto& value) {
  MAP_FIELD(Worker, value.worker);
  MAP_OPTIONAL(Step, value.step);
  MAP_FIELD(Waiting, value.is_waiting);
}

void map_fields(mapping::Wire<ListStragglers> auto wire, auto& value) {
  MAP_FIELD(Group, value.group);
  MAP_FIELD(Limit, value.limit);
}

void map_fields(mapping::Wire<Straggler> auto wire, auto& value) {
  MAP_FIELD(Member, value.member);
  MAP_FIELD(Step, value.step);
  MAP_FIELD(Waiting, value.is_waiting);
}

void map_fields(mapping::Wire<GroupProgress> auto wire, auto& value) {
  MAP_FIELD(Group, value.group);
  MAP_FIELD(LeadingStep, value.leading_step);
  MAP_FIELD(WorkerCount, value.worker_count);
  MAP_FIELD(StragglerCount, value.straggler_count);
  MAP_FIELD(WaitingCount, value.waiting_count);
  MAP_FIELD(Complete, value.is_complete);
  MAP_FIELD(Stragglers, value.stragglers);
  MAP_FIELD(WaitingRanks, value.waiting_ranks);
  MAP_FIELD(SilentNodes, value.silent_nodes);
}

}  // namespace rollcall::local::schema
