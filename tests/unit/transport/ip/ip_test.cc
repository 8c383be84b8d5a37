#include <gmock/gmock.h>

#include <deque>
#include <map>
#include <optional>

#include "tests/unit/transport/isolated_host.h"
#include "transport/ip/bound_sockets.h"
#include "transport/ip/host_checker.h"
#include "transport/ip/interface_monitor.h"
#include "transport/ip/interfaces.h"
#include "transport/ip/link_manager.h"
#include "transport/ip/resolver.h"
#include "transport/ip/socket.h"
#include "transport/ip/udp_socket.h"

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Ip : public IsolatedHostTest {
 protected:
  // eth0 has carrier, and no host on its network responds.
  Ip() {
    run_shell(R"(ip link add eth0 type veth peer name cable
             ip address add 192.0.2.1/24 dev eth0
             ip address add 2001:db8::1/64 dev eth0 nodad
             ip link set eth0 up && ip link set cable up)");
  }
  ~Ip() override { run_shell("ip link delete eth0"); }
};

TEST_F(Ip, BindErrorNamesAddressAndFix) {
  const BoundSockets existing = bind_sockets(parse_ip("127.0.0.1"));
  EXPECT_THAT(
      capture_setup_error([&] { bind_sockets(existing.address); }),
      AllOf(HasSubstr(existing.address.to_string()), HasSubstr("in use"), HasSubstr("--bind")));
  EXPECT_THAT(capture_setup_error([] { bind_sockets(parse_ip("198.51.100.1")); }),
              HasSubstr("this host's addresses"));
}

TEST_F(Ip, Ipv6WildcardServesBothFamilies) {
  BoundSockets dual_stack = bind_sockets(parse_ip("::"));
  BoundSockets v4 = bind_sockets(parse_ip("127.0.0.1"));
  std::vector<Address> sources;
  const auto record_source = [&](const Address& source, ByteView) { sources.push_back(source); };
  UdpSocket dual_stack_socket(*loop, std::move(dual_stack.udp), record_source);
  UdpSocket v4_socket(*loop, std::move(v4.udp), record_source);
  ASSERT_TRUE(dual_stack_socket.send_packet(v4.address, to_bytes("x")));
  v4_socket.drain_packets();
  ASSERT_TRUE(v4_socket.send_packet(sources.at(0), to_bytes("x")));
  dual_stack_socket.drain_packets();
  EXPECT_THAT(sources, ElementsAre(parse_ip("127.0.0.1", dual_stack.address.port), v4.address));
}

TEST_F(Ip, SendErrorIsCountedAndDoesNotAffectLaterSends) {
  BoundSockets sockets = bind_sockets(parse_ip("192.0.2.1"));
  UdpSocket udp(*loop, std::move(sockets.udp), {});
  EXPECT_FALSE(udp.send_packet(parse_ip("198.51.100.1", 7950), to_bytes("x")));
  EXPECT_EQ(udp.get_counters().last_send_error, ENETUNREACH);
  EXPECT_FALSE(udp.send_packet(parse_ip("2001:db8::2", 7950), to_bytes("x")));
  EXPECT_EQ(udp.get_counters().send_error_count, 2U);
  EXPECT_TRUE(udp.send_packet(sockets.address, to_bytes("x")));
}

TEST_F(Ip, PacketsToUnreachableHostsDoNotBlockLiveHosts) {
  BoundSockets sockets = bind_sockets(parse_ip("192.0.2.1"));
  int received_count = 0;
  UdpSocket udp(*loop, std::move(sockets.udp), [&](const Address&, ByteView) { ++received_count; });
  const ScopedDescriptorExhaustion exhausted;
  const std::string packet(1300, 'x');
  for (int i = 0; i < 20'000 && udp.get_counters().overflow_socket_count == 0; ++i) {
    ASSERT_TRUE(udp.send_packet(parse_ip("192.0.2." + std::to_string(2 + i % 200), 7950),
                                to_bytes(packet)));
  }
  ASSERT_EQ(udp.get_counters().overflow_socket_count, 1U);
  EXPECT_TRUE(udp.send_packet(sockets.address, to_bytes("alive")));
  EXPECT_TRUE(wait_until([&] { return received_count == 1; }));
}

TEST_F(Ip, InterfacesAreFoundByNameNetworkAndRoute) {
  const auto select = [](const std::vector<std::string>& selectors) {
    std::vector<std::string> ips;
    for (const auto& entry : select_addresses(list_interface_addresses().value(), selectors))
      ips.push_back(entry.address.format_ip());
    return ips;
  };
  EXPECT_EQ(list_interface_addresses().value().front().address, parse_ip("192.0.2.1"));
  EXPECT_THAT(select({"eth0", "127.0.0.0/8"}),
              ElementsAre("192.0.2.1", "127.0.0.1", "2001:db8::1"));
  EXPECT_THAT(select({"192.0.0.0/22"}), ElementsAre("192.0.2.1"));
  EXPECT_THAT(select({"2001:db8::/32"}), ElementsAre("2001:db8::1"));
  EXPECT_NO_THROW(validate_selector("cable"));  // it may get an address later
  EXPECT_THAT(capture_setup_error([] { validate_selector("192.0.0.0/23"); }),
              HasSubstr("eth0 192.0.2.1"));
  EXPECT_THAT(capture_setup_error([] { validate_selector("ib0"); }), HasSubstr("'ib0'"));
  EXPECT_THAT(capture_setup_error([] { validate_selector("192.0.2.0/33"); }),
              HasSubstr("not a valid network"));
  EXPECT_EQ(find_source_address(parse_ip("192.0.2.9")), parse_ip("192.0.2.1"));
  EXPECT_EQ(find_source_address(parse_ip("198.51.100.1")), std::nullopt);
  EXPECT_TRUE(is_loopback(parse_ip("127.0.1.1")) && is_loopback(parse_ip("::1")) &&
              !is_loopback(parse_ip("::")));
  EXPECT_TRUE(is_wildcard(parse_ip("0.0.0.0")) && is_wildcard(parse_ip("::")) &&
              !is_wildcard(parse_ip("::1")));
}

TEST_F(Ip, CarrierIsTrackedDuringDescriptorExhaustion) {
  std::vector<bool> changes;
  const InterfaceMonitor monitor(
      *loop, [&] { changes.push_back(monitor.get_addresses().front().running); });
  ASSERT_TRUE(monitor.get_addresses().front().running);
  for (const std::string state : {"down", "up"}) {
    run_shell("ip link set cable " + state);
    const ScopedDescriptorExhaustion exhausted;
    ASSERT_TRUE(
        wait_until([&] { return monitor.get_addresses().front().running == (state == "up"); }));
  }
  EXPECT_THAT(changes, ElementsAre(false, true));
}

TEST_F(Ip, AddressChangeIsReportedOnceADescriptorIsFree) {
  const InterfaceMonitor monitor(*loop, [] {});
  run_shell("ip address delete 192.0.2.1/24 dev eth0 && ip address add 192.0.2.5/24 dev eth0");
  {
    const ScopedDescriptorExhaustion exhausted;
    run_loop_for(10ms);
    EXPECT_EQ(monitor.get_addresses().front().address, parse_ip("192.0.2.1"));
  }
  EXPECT_TRUE(
      wait_until([&] { return monitor.get_addresses().front().address == parse_ip("192.0.2.5"); }));
}

TEST_F(Ip, RefusedDatagramIsReportedAndDoesNotFailTheNextSend) {
  for (const auto& [local, remote] :
       {std::pair{"0.0.0.0", "192.0.2.1"}, {"::", "192.0.2.1"}, {"::", "2001:db8::1"}}) {
    BoundSockets sockets = bind_sockets(parse_ip(local));
    const Address closed_address = parse_ip(remote, sockets.closed_port);
    std::vector<std::string> log;
    UdpSocket udp(
        *loop, std::move(sockets.udp),
        [&](const Address&, ByteView packet) { log.push_back(to_text(packet)); },
        [&](const Address& to, ByteView packet) {
          log.push_back(to_text(packet) + " to " + to.to_string());
        });
    ASSERT_TRUE(udp.send_packet(closed_address, to_bytes("first")));
    ASSERT_TRUE(udp.send_packet(parse_ip(remote, sockets.address.port), to_bytes("second")));
    ASSERT_TRUE(wait_until([&] { return log.size() == 2; }));
    EXPECT_THAT(log,
                testing::UnorderedElementsAre("first to " + closed_address.to_string(), "second"));
    EXPECT_LT(run_loop_for(10ms), 3U);
  }
}

TEST_F(Ip, RestrictedSocketReceivesOnlyAtItsDestinations) {
  BoundSockets sockets = bind_sockets(parse_ip("::"));
  std::vector<std::string> log;
  UdpSocket udp(*loop, std::move(sockets.udp),
                [&](const Address&, ByteView packet) { log.push_back(to_text(packet)); });
  udp.restrict_destinations({parse_ip("2001:db8::1"), parse_ip("192.0.2.1")});
  for (const char* ip : {"127.0.0.1", "::1", "192.0.2.1", "2001:db8::1"})
    ASSERT_TRUE(udp.send_packet(parse_ip(ip, sockets.address.port), to_bytes(ip)));
  ASSERT_TRUE(wait_until([&] { return log.size() >= 2; }));
  EXPECT_THAT(log, ElementsAre("192.0.2.1", "2001:db8::1"));
}

TEST_F(Ip, ResolverReportsOneResultPerNameOnTheLoop) {
  Resolver resolver(*loop);
  std::multimap<std::string, Resolution> results;
  for (const std::string host : {"192.0.2.7", "localhost", "nowhere.invalid"}) {
    resolver.resolve_async(host, 7950,
                           [&, host](const Resolution& result) { results.emplace(host, result); });
  }
  EXPECT_THAT(results, IsEmpty());
  ASSERT_TRUE(wait_until([&] { return results.size() == 3; }));
  EXPECT_THAT(results.find("192.0.2.7")->second.addresses,
              ElementsAre(parse_ip("192.0.2.7", 7950)));
  EXPECT_THAT(results.find("localhost")->second.addresses,
              testing::Contains(parse_ip("127.0.0.1", 7950)));
  EXPECT_NE(results.find("nowhere.invalid")->second.error, "");
}

class HostCheck : public Ip, public testing::WithParamInterface<const char*> {
 protected:
  BoundSockets target = bind_sockets(parse_ip(GetParam()));
  Address closed_address = parse_ip(GetParam(), target.closed_port);
  std::map<Address, std::vector<HostCheckResult>> results;
  HostChecker checker{*loop, target.address, [this](const Address& to, HostCheckResult result) {
                        results[to].push_back(result);
                      }};
};

TEST_P(HostCheck, KernelRespondsRepeatedlyWithoutAcceptOrFreeDescriptors) {
  const ScopedDescriptorExhaustion exhausted;
  constexpr std::size_t kRoundCount = 5000;  // more than the listener's backlog
  for (std::size_t round = 1; round <= kRoundCount; ++round) {
    checker.start_check(target.address, 20s);
    checker.start_check(closed_address, 20s);
    checker.drain_results();
    ASSERT_TRUE(wait_until([&] { return checker.size() == 0; }));
  }
  EXPECT_TRUE(results[target.address] == std::vector(kRoundCount, HostCheckResult::kAccepted));
  EXPECT_TRUE(results[closed_address] == std::vector(kRoundCount, HostCheckResult::kRefused));
}

TEST_P(HostCheck, TimedOutChecksReportNothingAndDoNotBlockOthers) {
  const Address silent = parse_ip(target.address.is_v4() ? "192.0.2.2" : "2001:db8::2", 7950);
  for (std::size_t i = 0; i < 2 * HostChecker::kMaxPendingChecks; ++i)
    checker.start_check(silent, 50ms);
  EXPECT_EQ(checker.size(), HostChecker::kMaxPendingChecks);
  checker.start_check(closed_address, 20s);
  ASSERT_TRUE(wait_until([&] { return checker.size() == 0; }));
  EXPECT_THAT(results,
              ElementsAre(testing::Pair(closed_address, ElementsAre(HostCheckResult::kRefused))));
}

INSTANTIATE_TEST_SUITE_P(Families, HostCheck, testing::Values("192.0.2.1", "2001:db8::1"));

// Packets that start with "invalid" are not authentic.
struct LinkNode {
  LinkNode(EventLoop& loop, const char* address, LinkLimits limits = {})
      : sockets(bind_sockets(parse_ip(address))) {
    const auto on_packet = [this](LinkId link, ByteView packet) {
      last_link = link;
      log.push_back(to_text(packet));
      return !log.back().starts_with("invalid");
    };
    const auto on_close = [this](LinkId, LinkCloseReason reason) {
      log.emplace_back(reason == LinkCloseReason::kClosed ? "<closed>" : "<broken>");
    };
    links.emplace(loop, std::move(sockets.listener), LinkManager::Callbacks{on_packet, on_close},
                  limits);
  }

  LinkId open_and_send(const LinkNode& to, std::string_view text) {
    const LinkId link = links->open_link(to.sockets.address);
    links->send_packet(link, to_bytes(text));
    return link;
  }

  BoundSockets sockets;
  std::optional<LinkManager> links;
  std::vector<std::string> log;
  LinkId last_link = kNoLink;
};

class Link : public IsolatedHostTest, public testing::WithParamInterface<const char*> {
 protected:
  bool wait_for_log(const LinkNode& node, std::size_t count) {
    return wait_until([&] { return node.log.size() >= count; });
  }

  // Opens a connection that sends `bytes` and then stays idle.
  Descriptor connect_unauthenticated(std::string_view bytes) const {
    Descriptor socket = open_client_socket(b.sockets.address);
    EXPECT_TRUE(start_connect(socket.get(), b.sockets.address, b.sockets.address));
    EXPECT_EQ(::send(socket.get(), bytes.data(), bytes.size(), 0), ssize_t(bytes.size()));
    return socket;
  }

  LinkNode a{*loop, GetParam()};
  LinkNode b{*loop,
             GetParam(),
             {.max_unauthenticated = 20, .authentication_timeout = 200ms, .max_authenticated = 2}};
};

TEST_P(Link, ProcessExitIsAnOrderlyCloseAfterTheLastPacket) {
  const LinkId link = a.open_and_send(b, "hello");
  ASSERT_TRUE(wait_for_log(b, 1));
  b.links->send_packet(b.last_link, to_bytes("leaving"));
  b.links.reset();
  for (int i = 0; i < 3; ++i) a.links->send_packet(link, to_bytes("too late"));
  ASSERT_TRUE(wait_for_log(a, 2));
  EXPECT_THAT(a.log, ElementsAre("leaving", "<closed>"));
  EXPECT_EQ(a.links->size(), 0U);
  b.sockets.udp.reset();
  EXPECT_NO_THROW(bind_sockets(b.sockets.address));  // as a restarted agent would
}

TEST_P(Link, FailedConnectIsReportedAsynchronouslyAsBroken) {
  a.links->open_link(parse_ip(GetParam(), b.sockets.closed_port));
  a.links->send_packet(a.links->open_link(parse_ip(GetParam(), b.sockets.closed_port)),
                       to_bytes("x"));
  a.links->open_link(parse_ip("198.51.100.1", 7950));
  a.links->close_link(a.links->open_link(parse_ip("198.51.100.1", 7950)));
  EXPECT_THAT(a.log, IsEmpty());
  ASSERT_TRUE(wait_for_log(a, 3));
  run_loop_for(10ms);
  EXPECT_THAT(a.log, ElementsAre("<broken>", "<broken>", "<broken>"));
}

TEST_P(Link, InvalidPacketAndEvictionEndTheLink) {
  a.open_and_send(b, "invalid");
  ASSERT_TRUE(wait_for_log(a, 1));
  for (int i = 0; i < 3; ++i) a.open_and_send(b, "member");
  ASSERT_TRUE(wait_for_log(a, 2) && wait_for_log(b, 5));
  EXPECT_EQ(a.links->size(), 2U);
  EXPECT_THAT(b.log, ElementsAre("invalid", "member", "member", "member", "<broken>"));
}

TEST_P(Link, ExitWithUnreadDataIsAClose) {
  const LinkId link = a.open_and_send(b, "hello");
  ASSERT_TRUE(wait_for_log(b, 1));
  a.links->send_packet(link, to_bytes("unread"));
  b.links.reset();
  ASSERT_TRUE(wait_for_log(a, 1));
  EXPECT_THAT(a.log, ElementsAre("<closed>"));
}

TEST_P(Link, RestrictedListenerAcceptsOnlyAtItsDestinations) {
  b.links->restrict_destinations({parse_ip("192.0.2.1")});
  a.open_and_send(b, "excluded");
  ASSERT_TRUE(wait_for_log(a, 1));
  b.links->restrict_destinations({parse_ip(GetParam())});
  a.open_and_send(b, "included");
  ASSERT_TRUE(wait_for_log(b, 1));
  EXPECT_THAT(b.log, ElementsAre("included"));
}

TEST_P(Link, UnauthenticatedLinksAreBoundedAndDoNotBlockMembers) {
  std::deque<Descriptor> idle;
  for (int i = 0; i < 100; ++i) idle.push_back(connect_unauthenticated("\x05"));
  a.open_and_send(b, "member");
  for (int i = 0; i < 100; ++i)
    idle.push_back(connect_unauthenticated(i % 2 == 0 ? "\x05" : "\xff\xff\xff\xff"));
  ASSERT_TRUE(wait_until([&] {
    EXPECT_LE(b.links->size(), 21U);
    return b.links->get_counters().unauthenticated_drop_count == 200;
  }));
  EXPECT_EQ(b.links->size(), 1U);
  EXPECT_THAT(b.log, ElementsAre("member"));
  EXPECT_THAT(a.log, IsEmpty());
}

TEST_P(Link, SendQueueToNonReadingPeerIsBounded) {
  const BoundSockets non_reading_peer = bind_sockets(parse_ip(GetParam()));
  const LinkId link = a.links->open_link(non_reading_peer.address);
  const std::string packet(1300, 'x');
  for (int i = 0; i < 100'000 && a.links->size() == 1; ++i)
    a.links->send_packet(link, to_bytes(packet));
  ASSERT_TRUE(wait_for_log(a, 1));
  EXPECT_THAT(a.log, ElementsAre("<broken>"));
}

TEST_P(Link, AcceptPausesOnDescriptorExhaustionAndLosesNoConnection) {
  a.open_and_send(b, "queued");
  {
    const ScopedDescriptorExhaustion exhausted;
    EXPECT_LT(run_loop_for(120ms), 20U);
  }
  EXPECT_GE(b.links->get_counters().accept_error_count, 1U);
  ASSERT_TRUE(wait_for_log(b, 1));
  EXPECT_THAT(a.log, IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Families, Link, testing::Values("127.0.0.1", "::1"));

}  // namespace
}  // namespace rollcall::transport
