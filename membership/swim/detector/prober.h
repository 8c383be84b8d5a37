#pragma once

#include <boost/circular_buffer.hpp>
#include <flat_map>

#include "membership/swim/detector/crash_detector.h"
#include "membership/swim/detector/local_health.h"
#include "membership/swim/detector/probe.h"
#include "membership/swim/detector/standby_links.h"
#include "membership/swim/dissemination/disseminator.h"

namespace rollcall::swim {

struct ProberDependencies {
  const Instant& now_;
  Counters& counters_;
  MembershipView& view_;
  Ring& ring_;
  const PathTable& paths_;
  LocalHealth& health_;
  PacketChannel& channel_;
  Disseminator& disseminator_;
  CrashDetector& crash_detector_;
  const StandbyLinks& standby_links_;
};

// Probes unresponsive members with direct pings, indirect pings and host checks, and declares the
// resulting verdicts.
class Prober : ProberDependencies {
 public:
  explicit Prober(ProberDependencies dependencies) : ProberDependencies(dependencies) {}

  // These three start no second probe of a member that is already being probed.
  void start_probe(const Contact& subject) { open_probe(subject, now_); }
  // Sends a peer's `reported_status` to `subject`, which refutes it if alive. Returns whether a
  // probe was started.
  bool verify_status(const Contact& subject, peer::ReportedStatus reported_status);
  // Probes `subject`, this node's predecessor. While it is unresponsive, the sweep extends to a
  // growing number of its predecessors until one replies.
  void start_sweep(const Contact& subject, Instant silent_since);

  void on_peer_heard(const Contact& sender);
  void on_ack(const Contact& sender, Instant ping_sent_at);
  // Returns whether `report` ended a probe.
  bool on_ping_report(const Contact& intermediary, const peer::PingReport& report,
                      Instant request_sent_at);
  void on_host_answered(const Address& checked_address, HostCheckResult answer);
  void on_udp_refused(const Address& address);
  void declare_crashed(const Contact& subject);

  void on_member_changed(const Member& before, const Member& after);
  void postpone_deadlines(Duration pause);
  void cancel_probes();

  [[nodiscard]] Instant get_next_deadline() const { return next_deadline_; }
  // Returns whether this node has lost contact with all members.
  bool run_timers();

  [[nodiscard]] std::size_t get_probe_count() const { return probes_.size(); }

 private:
  struct ActiveProbe {
    Contact subject;  // with the address that host checks go to
    Probe probe;
    Instant next_attempt_at;
    peer::ReportedStatus reported_status;
    int answered_attempt = 0;  // the last one before a kernel's answer at `subject.address`
    int first_link_ping_attempt = 0;
    bool is_refused_with_open_link = false;
    bool in_sweep = false;
    bool last_port_refused = false;
    bool address_reassigned = false;  // another member has it, so its kernel is not the subject's

    // The FIN of an exited process may have been lost. Data on the link would get a reset, which
    // proves nothing, so the kernel gets time to retransmit the FIN.
    [[nodiscard]] bool is_awaiting_fin() const {
      return is_refused_with_open_link && first_link_ping_attempt == 0;
    }
  };

  ActiveProbe* open_probe(const Contact& subject, Instant silent_since);
  void close_probe(Position subject);
  void send_attempt(ActiveProbe& active, const Member& member);
  void ping_link(ActiveProbe& active, const Timers& timers);
  void check_host(const ActiveProbe& active, const Address& address, bool is_full_probe);
  void request_indirect_probe(const Member& subject, bool check_host);
  void widen_sweep();
  void evaluate_probe(Position subject);
  [[nodiscard]] Duration get_attempt_interval(const Member& member) const;
  [[nodiscard]] Duration get_timeout(const Member& member) const;
  [[nodiscard]] bool has_no_intermediary(const ActiveProbe& active, const Member& member) const;
  [[nodiscard]] bool is_cluster_silent() const;
  [[nodiscard]] bool can_declare_crash(const ActiveProbe& active) const;
  enum class Port : std::uint8_t { kOtherHost, kListener, kClosed };
  // Returns which port of the subject `address` is, on its path or on another network.
  [[nodiscard]] Port identify_port(const ActiveProbe& active, const Address& address) const;

  std::flat_map<Position, ActiveProbe> probes_;
  Instant next_deadline_ = kNever;
  Position sweep_front_ = 0;
  std::size_t sweep_capacity_ = 0;  // zero once a member in the sweep has replied
  boost::circular_buffer<Contact> recent_senders_{8};
  std::size_t intermediary_index_ = 0;
  Instant agent_heard_at_ = kDistantPast;
  Instant host_heard_at_ = kDistantPast;
  bool lost_last_peer_ = false;
};

}  // namespace rollcall::swim
