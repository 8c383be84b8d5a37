#include "tools/rollcall/run/admission.h"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "codec/workers/record.h"
#include "membership/client/agreement/epoch_stream.h"
#include "membership/client/agreement/group_client.h"
#include "tools/rollcall/command_error.h"

namespace rollcall::run {
namespace {

void wait_for_rank(const AdmissionOptions& options, client::Session& session,
                   local::Registered& worker) {
  session.report_start();
  client::Spare spare(session,
                      {worker.member.instance, options.spare_group, options.min_size.value_or(0)});
  const client::Epoch epoch = spare.wait_for_rank(kNever).value();
  worker.member.group = epoch.group;
  worker.member.rank = Rank(epoch.find_own_member()->rank);
  worker.group_size = epoch.group_size;
}

bool is_replaced(const local::Member& worker, client::Session& session) {
  // Unlike a request for the epoch, this does not start the log for a group that has no use for it.
  const auto status = std::get<local::StatusReport>(session.execute_request(local::GetStatus{}));
  const auto& groups = status.agreement.groups;
  const auto group = std::ranges::find(groups, worker.group, &local::AgreementStatus::Group::name);
  if (group == groups.end()) return false;
  if (group->spare_count > 0) return true;
  if (group->epoch == 0) return false;
  const client::Epoch epoch =
      client::GroupClient(session, 0, worker.group)
          .wait_for_epoch(0, client::make_deadline(client::kResponseTimeout));
  return std::ranges::any_of(*epoch.members, [&](const local::EpochMember& member) {
    return member.rank == *worker.rank && member.name != worker.name;
  });
}

}  // namespace

void AdmissionOptions::declare_options(cli::OptionParser& parser) {
  parser.add_unsigned("--min-size", min_size, 1, workers::kMaxGroupSize,
                      "An epoch of its group with fewer members is undersized");
  const cli::Option spare = parser.add_flag(
      "--spare", is_spare, "Start the program when it is given a vacant rank of --group");
  const auto on_lock_name = [this](const std::string& text) {
    if (text.empty()) throw std::invalid_argument("the lock's name is empty; give one");
    lock_name = text;
  };
  parser
      .add_option("--exclusive", "LOCK", on_lock_name,
                  "Run the program only while it holds this cluster-wide lock")
      .add_exclusion(spare);
}

void AdmissionOptions::adapt_request(local::RegisterWorker& request) {
  if (request.group.empty() && (is_spare || min_size)) {
    throw std::invalid_argument(
        std::format("{} needs a group; give --group", is_spare ? "--spare" : "--min-size"));
  }
  if (request.group_size != 0 && min_size > request.group_size) {
    throw std::invalid_argument(std::format("--min-size {} exceeds the group's size {}; lower it",
                                            *min_size, request.group_size));
  }
  if (!is_spare) return;
  if (request.rank) throw std::invalid_argument("a spare is given its rank; omit --rank");
  spare_group = std::exchange(request.group, "");
  request.group_size = 0;
}

void AdmissionOptions::adapt_restart(local::RegisterWorker& request,
                                     const local::Registered& previous, client::Session& session) {
  const local::Member& member = previous.member;
  request.name = member.name.substr(member.node.size() + 1);
  if (!member.rank) return;
  is_spare = is_replaced(member, session);
  request.group = member.group;
  request.group_size = previous.group_size;
  request.rank = is_spare ? std::nullopt : member.rank;
  adapt_request(request);
  if (is_spare) {
    cli::print_error("run", std::format("a spare has taken rank {}, so this worker is a spare now",
                                        member.rank->get_value()));
  }
}

Admission::Admission(const AdmissionOptions& options, client::Session& session,
                     local::Registered& worker, LeaseGuard* guard) try {
  if (options.is_spare) {
    wait_for_rank(options, session, worker);
  } else if (options.min_size) {
    client::GroupClient(session, worker.member.instance).set_min_size(*options.min_size);
  }
  if (worker.member.rank) {
    variables_.push_back("ROLLCALL_RANK=" + std::to_string(*worker.member.rank));
  }
  if (options.lock_name) wait_for_lock(*options.lock_name, session, worker.member, *guard);
} catch (const client::Error& error) {
  session.report_exit({.launch_failed = true,
                       .detail = std::string(error.what()).substr(0, workers::kMaxDetailBytes)});
  throw;
}

void Admission::wait_for_lock(const std::string& name, client::Session& session,
                              const local::Member& member, LeaseGuard& guard) try {
  session.report_start();  // a standby is a live worker, so its rank does not time out
  client::Lock::Options options{
      .name = name,
      .owner = member.name.substr(member.node.size() + 1),
      .covers_process_tree = true,
      .on_lease = [&guard](std::int64_t expiry_ns) { guard.update_lease(expiry_ns); }};
  guard.set_claim(session.get_path(), options.claim_id);
  const std::uint64_t token = lock_.emplace(session, std::move(options), kNever).wait_for_grant();
  variables_.push_back("ROLLCALL_FENCING_TOKEN=" + std::to_string(token));
  guard.wait_until_armed();
} catch (const client::Error&) {
  if (!guard.has_ended()) throw;  // otherwise the guard withdrew the claim
}

}  // namespace rollcall::run
