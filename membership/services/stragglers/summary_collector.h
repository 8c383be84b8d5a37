#pragma once

#include <cstdint>
#include <flat_set>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "codec/base/time.h"
#include "codec/progress/messages.h"

namespace rollcall::stragglers {

// Collects summaries along a tree of a group's alive nodes. Its edges are the ring's fingers,
// whose ARP entries the probes keep resolved; any other edge would cost a broadcast. A request for
// the whole group goes up to the root, which requests each child's subtree. Every node merges
// concurrent requests, and caches the result. So a round costs two requests and two responses for
// each node, however many workers need it.
//
// Requests go up to lower ring positions and down to higher ones, so differing views cause no
// cycle. They show in Summary::node_checksum.
class SummaryCollector {
 public:
  using Position = std::uint64_t;

  static constexpr Duration kMaxCacheAge = std::chrono::seconds(1);

  class Host {
   public:
    virtual ~Host() = default;

    // The alive nodes that have a worker of `group`, in ascending order.
    [[nodiscard]] virtual std::vector<Position> list_alive_nodes(
        const std::string& group) const = 0;
    [[nodiscard]] virtual std::string get_node_name(Position node) const = 0;
    [[nodiscard]] virtual std::int64_t get_cluster_time_ms() const = 0;
    // This node's workers, with lists in any order and of any length.
    virtual progress::Summary sample_workers(const std::string& group) = 0;
    virtual void send_message(Position node, const progress::Message& message) = 0;
  };

  SummaryCollector(Position self, Host& host) : self_(self), host_(host) {}

  // The summary appears in take_results(), within 2 s even if nodes are silent.
  void request_summary(const progress::SummaryRequest& request, Instant now) {
    handle_request(self_, request, now);
  }
  std::vector<progress::SummaryResponse> take_results() { return std::exchange(results_, {}); }

  void handle_message(Position sender, progress::Message message, Instant now);

  [[nodiscard]] Instant get_next_deadline() const {
    return results_.empty() ? next_deadline_ : kDistantPast;
  }
  void run_timers(Instant now);
  [[nodiscard]] std::uint64_t get_round_count() const { return round_count_; }

 private:
  // In progress while it has pending nodes, and a cache entry afterwards.
  struct Round {
    progress::Summary summary;
    std::flat_set<Position> pending_nodes;
    std::flat_set<Position> requesters;
    Instant deadline;
  };
  using Rounds = std::map<progress::Query, Round>;

  void handle_request(Position requester, const progress::SummaryRequest& request, Instant now);
  Round start_round(const progress::SummaryRequest& request, Instant now);
  void finish_round(Rounds::iterator entry, Instant now);

  Position self_;
  Host& host_;
  Rounds rounds_;
  std::vector<progress::SummaryResponse> results_;
  Instant next_deadline_ = kNever;
  std::uint64_t round_count_ = 0;
};

}  // namespace rollcall::stragglers
