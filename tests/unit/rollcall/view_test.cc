#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "codec/hostlist/hostlist.h"
#include "tools/rollcall/command_error.h"
#include "tools/rollcall/output/json_format.h"
#include "tools/rollcall/output/table.h"
#include "tools/rollcall/top/frame.h"
#include "tools/rollcall/view/cluster_view.h"
#include "tools/rollcall/view/filter.h"
#include "tools/rollcall/view/readiness.h"

namespace rollcall::cli {
namespace {

using namespace std::chrono_literals;
using enum local::EventType;
using local::Event;
using local::Member;
using testing::HasSubstr;
using testing::Not;

constexpr local::WallTime kNow(1'709'210'096'000'789us);

Member make_node(std::string name, State state = State::kAlive, Tags tags = {}) {
  return {.name = std::move(name),
          .instance = 1,
          .status = {state, state == State::kFailed ? Reason::kCrashed : Reason::kNone},
          .since = kNow,
          .tags = std::move(tags),
          .rails = {.udp = RailState::kUp}};
}

Member make_worker(const std::string& group, std::uint32_t number, State state = State::kAlive) {
  return {.name = "n1/" + group + std::to_string(number) + std::string(to_name(state)),
          .kind = local::Kind::kWorker,
          .status = {state},
          .node = "n1",
          .group = group,
          .rank = Rank(number)};
}

TopModel make_model(const std::vector<Member>& members) {
  TopModel model;
  for (const Member& member : members) model.apply_event({.type = kAmended, .member = member});
  model.apply_event({.type = kSynced});
  return model;
}

void parse_options(const std::function<void(OptionParser&)>& declare_options,
                   std::vector<std::string> tokens) {
  OptionParser options("test", "");
  declare_options(options);
  std::vector<char*> arguments;
  arguments.reserve(tokens.size());
  for (std::string& token : tokens) arguments.push_back(token.data());
  options.parse_arguments(arguments);
}

// The events that `watch` with these options shows.
std::string run_event_filter(const std::vector<std::string>& tokens, std::vector<Event> events) {
  EventFilter filter;
  parse_options([&](OptionParser& options) { filter.declare_options(options); }, tokens);
  std::string text;
  for (Event& event : events) {
    filter.filter_event(event,
                        [&](Event& emitted) { text.append(to_name(emitted.type)).append(" "); });
  }
  return text;
}

Event make_role_event(local::EventType type, const char* role, State state = State::kAlive) {
  return {.type = type, .member = make_node("n1", state, {{"role", role}})};
}

std::string format_readiness(const ReadinessStatus& readiness) {
  std::string text =
      std::to_string(readiness.alive_count) + "/" + std::to_string(readiness.expected_count);
  for (const auto& [name, reason] : readiness.unready_members) text += "; " + name + " " + reason;
  return text;
}

std::string render_text(const TopModel& model, TerminalSize size) {
  const Frame frame = render_frame(model, size, kNow + 5s);
  EXPECT_LE(frame.size(), size.rows);
  std::string screen_text;
  for (const Line& line : frame) {
    std::string text;
    for (const Span& span : line) text += span.text;
    EXPECT_LE(get_text_width(text), size.columns);
    screen_text += text + '\n';
  }
  return screen_text;
}

TopModel make_model_with_one_failure(std::size_t node_count) {
  std::vector<Member> nodes;
  for (std::size_t i = 1; i <= node_count; ++i) {
    nodes.push_back(
        make_node("n" + std::to_string(i), i == node_count ? State::kFailed : State::kAlive));
  }
  return make_model(nodes);
}

TEST(Timestamp, IsRfc3339WithMicroseconds) {
  EXPECT_EQ(format_timestamp(kNow), "2024-02-29T12:34:56.000789Z");
  EXPECT_EQ(format_timestamp({}), "1970-01-01T00:00:00.000000Z");
}

TEST(EventJson, IncludesChangedRail) {
  Event event{
      .seq = 7, .time = kNow, .type = kRail, .member = make_node("n1"), .rail = Rail::kPsm2};
  event.member->rails.psm2 = RailState::kDown;
  std::string line;
  write_event(JsonWriter(line), event);
  EXPECT_THAT(line, HasSubstr(R"("rails":{"udp":"up","psm2":"down"},"rail":"psm2",)"
                              R"("rail_state":"down"})"));
}

TEST(ClusterView, EventsUpdateStateCounts) {
  ClusterView view =
      make_model({make_node("n1"), make_node("n2"), make_node("n3", State::kMissing)}).view;
  view.apply_event({.type = kFailed, .member = make_node("n2", State::kFailed)});
  view.apply_event({.type = kDropped, .member = make_node("n3", State::kMissing)});
  view.apply_event({.type = kDropped, .member = make_node("never-seen")});
  EXPECT_EQ(view.node_counts, (local::StateCounts{0, 1, 0, 1, 0}));
  EXPECT_EQ(view.nodes.size(), 2);
  view.apply_event({.type = kGap});
  EXPECT_TRUE(view.nodes.empty() && !view.synced);
}

TEST(MemberFilter, RequiresEveryKeyWithAnyOfItsValues) {
  MemberFilter filter;
  parse_options([&](OptionParser& options) { filter.declare_tag_option(options); },
                {"--tag", "role=db", "--tag", "role=web", "--tag", "rack=1"});
  EXPECT_TRUE(filter.is_match(make_node("n1", State::kAlive, {{"role", "db"}, {"rack", "1"}})));
  EXPECT_TRUE(filter.is_match(make_node("n1", State::kAlive, {{"role", "web"}, {"rack", "1"}})));
  EXPECT_FALSE(filter.is_match(make_node("n1", State::kAlive, {{"role", "web"}})));
}

TEST(EventFilter, EmitsJoinedWhenMemberStartsMatching) {
  EXPECT_EQ(run_event_filter({"--tag", "role=db"},
                             {make_role_event(kJoined, "web"), make_role_event(kUpdated, "db")}),
            "joined updated ");
  EXPECT_EQ(
      run_event_filter({"--tag", "role=db"}, {make_role_event(kUpdated, "db", State::kSuspect)}),
      "joined suspect updated ");
}

TEST(EventFilter, TracksInstanceAfterItStopsMatching) {
  Event successor = make_role_event(kJoined, "mail");
  successor.member->instance = 2;
  EXPECT_EQ(run_event_filter({"--tag", "role=db"},
                             {make_role_event(kJoined, "db"), make_role_event(kUpdated, "web"),
                              make_role_event(kUpdated, "mail"),
                              make_role_event(kFailed, "mail", State::kFailed),
                              make_role_event(kRecovered, "mail"),
                              make_role_event(kLeft, "mail", State::kLeft), successor}),
            "joined updated failed recovered left ");
}

TEST(EventFilter, SelectsEventTypesAndTopics) {
  EXPECT_EQ(run_event_filter({"--event", "failed, message", "--topic", "abort"},
                             {make_role_event(kJoined, ""),
                              make_role_event(kAmended, ""),
                              make_role_event(kFailed, ""),
                              {.type = kMessage, .topic = "chat"},
                              {.type = kMessage, .topic = "abort"}}),
            "failed message ");
  EXPECT_THROW(run_event_filter({"--event", "amended"}, {}), CommandError);
}

TEST(ReadinessStatus, MatchesHostsByNameVariantOrAddress) {
  std::vector<Member> nodes{make_node("n1"),       make_node("N2.a.org"),
                            make_node("n3"),       make_node("n4"),
                            make_node("n5.a.org"), make_node("n6", State::kFailed)};
  nodes[2].address = "[2001:db8::3]:7950";
  nodes[3].address = "192.0.2.4:7950";
  const auto hosts =
      hostlist::expand_hosts("n1.a.org,n2,2001:db8:0::3,n4-ib,192.0.2.4:7951,n5.b.org,n6");
  EXPECT_EQ(format_readiness(count_hosts(make_model(nodes).view, {}, hosts,
                                         {{"n4-ib", {*Address::parse_ip("192.0.2.4", 0)}}})),
            "4/7; 192.0.2.4:7951 missing; n5.b.org missing; n6 failed: crashed");
}

TEST(ReadinessStatus, CountsOnlyAliveRosterNodes) {
  std::vector<Member> nodes{make_node("guest"), make_node("n1"), make_node("n2", State::kSuspect),
                            make_node("n3", State::kMissing)};
  EXPECT_FALSE(count_roster(make_model(nodes).view, {}));
  nodes[1].on_roster = nodes[2].on_roster = nodes[3].on_roster = true;
  nodes[3].detail = "another key";
  EXPECT_EQ(format_readiness(*count_roster(make_model(nodes).view, {})),
            "1/3; n2 suspect; n3 missing: another key");
}

TEST(ReadinessStatus, CountsRanksOfOneGroupOnly) {
  const ClusterView view =
      make_model({make_worker("a", 0), make_worker("a", 0, State::kFailed), make_worker("a", 1),
                  make_worker("a", 3), make_worker("b", 2), make_worker("b", 0, State::kLeft)})
          .view;
  EXPECT_EQ(format_readiness(count_ranks(view, {}, 3, {})), "2/3; 2 missing");
  EXPECT_EQ(format_readiness(count_ranks(view, {}, 3, "b")), "1/3; 0 left; 1 missing");
  EXPECT_TRUE(count_ranks(view, {}, 2, {}).is_ready());
}

TEST(TopModel, OmitsWorkerEventsInheritedFromNode) {
  Member worker = make_worker("a", 0);
  TopModel model = make_model({make_node("n1"), worker});
  const auto apply_worker_event = [&](local::EventType type, Status status) {
    worker.status = status;
    model.apply_event({.type = type, .member = worker});
  };
  apply_worker_event(kSuspect, {State::kSuspect, Reason::kAgentLost});
  apply_worker_event(kCleared, {});
  apply_worker_event(kSuspect, {State::kSuspect});
  apply_worker_event(kFailed, {State::kFailed, Reason::kNodeFailed});
  apply_worker_event(kRecovered, {});
  EXPECT_TRUE(model.recent_events.empty());
  apply_worker_event(kFailed, {State::kFailed, Reason::kHung});
  apply_worker_event(kRecovered, {});
  EXPECT_EQ(model.recent_events.size(), 2);
}

TEST(Frame, ShowsNodeNamesInSmallCluster) {
  EXPECT_EQ(render_text(make_model_with_one_failure(3), {80, 24}),
            "rollcall\n"
            "nodes    2 alive   1 failed\n"
            "workers  none\n"
            "rails    udp 2 up   psm2 off\n\n"
            ". n1  . n2  X n3\n"
            "legend   . alive  X failed\n\n"
            "failed   n3\n\n"
            "5s ago     failed      n3  crashed\n");
}

TEST(Frame, ShowsSingleFailureInLargeCluster) {
  for (const std::size_t node_count : {100, 1'000, 10'000}) {
    const TopModel model = make_model_with_one_failure(node_count);
    for (const TerminalSize size : {TerminalSize{80, 24}, TerminalSize{240, 80}}) {
      const std::string screen_text = render_text(model, size);
      EXPECT_EQ(std::ranges::count(screen_text, 'X'), 2)
          << screen_text;  // its cell, and the legend
      EXPECT_THAT(screen_text,
                  HasSubstr("failed      n" + std::to_string(node_count) + "  crashed"));
    }
  }
  EXPECT_THAT(render_text(make_model_with_one_failure(10'000), {240, 80}),
              Not(HasSubstr("worst of")));
}

TEST(Frame, FitsAnyWindowAndEscapesNames) {
  TopModel model =
      make_model({make_node("\x1b[2J"), make_node(std::string(255, 'n')), make_node("größe")});
  model.apply_event({.type = kMessage, .from = "größe", .topic = "t", .text = "\x1b[2J\n"});
  for (const std::size_t columns : {0, 1, 3, 12, 40}) {
    for (const std::size_t rows : {0, 1, 8, 30}) {
      EXPECT_THAT(render_text(model, {columns, rows}), Not(HasSubstr("\x1b")));
    }
  }
}

}  // namespace
}  // namespace rollcall::cli
