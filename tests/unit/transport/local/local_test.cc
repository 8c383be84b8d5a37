#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <optional>
#include <random>

#include "tests/unit/transport/isolated_host.h"
#include "transport/local/server.h"
#include "transport/os/frames.h"

namespace rollcall::transport {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Frames, MessagesAreCompleteAndAlignedForAnyChunking) {
  std::mt19937 random(1);
  std::vector<Bytes> sent(500);
  Bytes stream;
  for (Bytes& message : sent) {
    message.resize(random() % 41);
    std::ranges::generate(message, std::ref(random));
    append_frame(stream, message);
  }
  FrameReader reader(40);
  std::vector<Bytes> received;
  for (ByteView remaining = stream; !remaining.empty();) {
    const std::size_t chunk_size = std::min<std::size_t>(remaining.size(), random() % 100);
    reader.append_bytes(remaining.first(chunk_size));
    remaining = remaining.subspan(chunk_size);
    while (const auto message = reader.read_message()) {
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(message->data()) % 8, 0U);
      received.emplace_back(message->begin(), message->end());
    }
  }
  EXPECT_TRUE(received == sent);
  EXPECT_TRUE(reader.empty());

  reader.append_bytes(Bytes{41, 0, 0, 0});
  EXPECT_FALSE(reader.read_message());
  EXPECT_TRUE(reader.has_error());
}

using TimerTest = IsolatedHostTest;

TEST_F(TimerTest, EarliestDeadlineFiresOnceAndNeverAfterCancelOrDestruction) {
  int expiry_count = 0;
  std::optional<Timer> timer(std::in_place, *loop, [&] { ++expiry_count; });
  timer->schedule_after(1h);
  timer->schedule_after(1ms);
  timer->schedule_after(2ms);
  ASSERT_TRUE(wait_until([&] { return expiry_count == 1; }));
  timer->schedule_now();
  timer->cancel();
  run_loop_for(5ms);
  timer->schedule_now();
  timer.reset();
  run_loop_for(1ms);
  EXPECT_EQ(expiry_count, 1);
}

class Local : public IsolatedHostTest, public LocalServer::Handler {
 protected:
  void on_client_connected(ClientId client, const Credentials& credentials) override {
    EXPECT_EQ(credentials.pid, ::getpid());
    clients.push_back(client);
  }
  void on_client_message(ClientId client, ByteView message,
                         std::vector<Descriptor>& descriptors) override {
    if (to_text(message) == "close") server->close_client(client);
    if (to_text(message) == "consume") received_descriptors = std::exchange(descriptors, {});
    log.push_back(to_text(message));
  }
  void on_client_drained(ClientId) override { log.emplace_back("<drained>"); }
  void on_client_disconnected(ClientId) override { log.emplace_back("<disconnected>"); }

  void on_socket_file_lost(const std::string& error) override { log.push_back("<lost>" + error); }

  std::string get_listen_error(const std::string& path) {
    return capture_setup_error([&] { LocalServer(*loop, {.path = path}, *this); });
  }

  Descriptor connect_client() {
    if (!server) server.emplace(*loop, options, *this);
    const std::size_t before = clients.size();
    Descriptor socket = connect_local(options.path);
    EXPECT_TRUE(socket && wait_until([&] { return clients.size() > before; }));
    return socket;
  }

  static void send_text(const Descriptor& socket, std::string_view text,
                        std::vector<int> descriptors = {}) {
    Bytes frame;
    append_frame(frame, to_bytes(text));
    ASSERT_EQ(send_local(socket.get(), frame, descriptors), ssize_t(frame.size()));
  }

  // Reads the available bytes. Returns their count, or -1 at end of file.
  ssize_t read_available(const Descriptor& socket) {
    std::array<std::uint8_t, 65'536> bytes{};
    const ssize_t count = receive_local(socket.get(), bytes, received_descriptors);
    return count == 0 ? -1 : std::max<ssize_t>(count, 0);
  }

  static mode_t get_file_mode(const std::string& file) {
    struct stat file_stat{};
    return ::stat(file.c_str(), &file_stat) == 0 ? file_stat.st_mode & 07777 : 0;
  }

  const std::string directory = std::string(kScratchDirectory) + "/" + std::string(150, 'd');
  LocalServer::Options options{.path = directory + "/agent.sock", .max_message_bytes = 100};
  std::optional<LocalServer> server;
  std::vector<ClientId> clients;
  std::vector<std::string> log;
  std::vector<Descriptor> received_descriptors;
};

TEST_F(Local, RemovedDirectoryIsRecreatedWithItsModeAndLock) {
  ASSERT_EQ(::mkdir(directory.c_str(), 0), 0);
  ASSERT_EQ(::chmod(directory.c_str(), 0711), 0);
  options.group = ::getegid();
  const Descriptor old_client = connect_client();
  std::filesystem::remove_all(directory);
  ASSERT_TRUE(wait_until([&] { return !log.empty(); }));
  const Descriptor new_client = connect_client();
  send_text(old_client, "old");
  ASSERT_TRUE(wait_until([&] { return log.size() == 2; }));
  EXPECT_THAT(log, ElementsAre("<lost>", "old"));
  EXPECT_EQ(get_file_mode(directory), 0711U);
  EXPECT_EQ(get_file_mode(options.path), 0660U);
  EXPECT_THAT(get_listen_error(options.path), HasSubstr("another agent"));

  std::filesystem::remove(options.path + ".lock");
  ASSERT_TRUE(wait_until([&] { return std::filesystem::exists(options.path + ".lock"); }));
  server.reset();
  EXPECT_TRUE(std::filesystem::is_empty(directory));
}

TEST_F(Local, SocketIsNotRecreatedInAnUnsafeDirectory) {
  server.emplace(*loop, options, *this);
  ASSERT_EQ(::chmod(directory.c_str(), 0777), 0);
  std::filesystem::remove(options.path);
  ASSERT_TRUE(wait_until([&] { return !log.empty(); }));
  EXPECT_FALSE(std::filesystem::exists(options.path));
  ASSERT_EQ(::chmod(directory.c_str(), 0700), 0);
  ASSERT_TRUE(wait_until([&] { return log.size() == 2; }));
  EXPECT_THAT(log, ElementsAre(HasSubstr("is writable by every user"), "<lost>"));
}

TEST_F(Local, PathThatAnotherServerTookIsLeftAlone) {
  server.emplace(*loop, options, *this);
  const std::string new_directory = directory + ".new";
  SocketFile other(new_directory + "/agent.sock", std::nullopt);
  const Descriptor other_listener = other.open_listener();
  ASSERT_EQ(
      ::renameat2(AT_FDCWD, directory.c_str(), AT_FDCWD, new_directory.c_str(), RENAME_EXCHANGE),
      0);
  ASSERT_TRUE(wait_until([&] { return !log.empty(); }));
  EXPECT_THAT(log, ElementsAre(HasSubstr("another agent is running")));
  server.reset();
  EXPECT_TRUE(connect_local(options.path));
  std::filesystem::remove_all(directory);
  std::filesystem::remove_all(new_directory);
}

TEST_F(Local, SocketModeIgnoresUmaskAndFilesAreRemovedOnExit) {
  const mode_t before = ::umask(0);
  connect_client();
  ::umask(before);
  EXPECT_EQ(get_file_mode(directory), 0700U);
  EXPECT_EQ(get_file_mode(options.path), 0600U);
  server.reset();
  EXPECT_EQ(::rmdir(directory.c_str()), 0);

  options.group = ::getegid();
  connect_client();
  EXPECT_EQ(get_file_mode(directory), 0710U);
  EXPECT_EQ(get_file_mode(options.path), 0660U);
}

TEST_F(Local, OnlyAStaleSocketIsReplaced) {
  run_shell("mkdir " + directory + "; cd " + directory + "; echo text > file; mkdir -m 777 open");
  ASSERT_TRUE(bind_local(options.path));
  connect_client();
  EXPECT_THAT(get_listen_error(options.path), HasSubstr("another agent is running"));
  connect_client();

  const Descriptor other = bind_local(directory + "/other");
  ::listen(other.get(), 1);
  EXPECT_THAT(get_listen_error(directory + "/other"), HasSubstr("another program is listening"));
  EXPECT_THAT(get_listen_error(directory + "/file"), HasSubstr("is not a socket"));
  EXPECT_THAT(get_listen_error(directory + "/open/agent.sock"),
              HasSubstr("writable by every user"));
  run_shell("cd " + directory + "; test -S other; grep -q text file");
}

TEST_F(Local, DescriptorsPassBothWaysAndExcessDisconnectsTheClient) {
  const Descriptor client = connect_client();
  send_text(client, "consume", {0, 1});
  ASSERT_TRUE(wait_until([&] { return received_descriptors.size() == 2; }));
  received_descriptors.clear();
  ASSERT_TRUE(server->send_message(clients[0], to_bytes("plain")));
  ASSERT_TRUE(server->send_message(clients[0], to_bytes("table"), std::vector{1}));
  ASSERT_TRUE(
      wait_until([&] { return read_available(client) > 0 && received_descriptors.size() == 1; }));

  send_text(client, "unconsumed", {0, 0, 0});
  send_text(client, "unconsumed", {0, 0, 0});
  ASSERT_TRUE(wait_until([&] { return server->size() == 0; }));
  EXPECT_THAT(log, ElementsAre("consume", "unconsumed", "unconsumed", "<disconnected>"));
}

TEST_F(Local, LastMessageIsDeliveredWhenTheResponseWriteFails) {
  send_text(connect_client(), "last message");
  server->send_message(clients[0], to_bytes("unread"));
  ASSERT_TRUE(wait_until([&] { return server->size() == 0; }));
  EXPECT_THAT(log, ElementsAre("last message", "<disconnected>"));
}

TEST_F(Local, InvalidFramesDoNotAffectOtherClients) {
  const Descriptor good = connect_client();
  const Descriptor oversized = connect_client();
  send_text(oversized, std::string(101, 'x'));
  send_local(connect_client().get(), Bytes{9, 0, 0, 0, 'h', 'a'});
  ASSERT_TRUE(wait_until([&] { return server->size() == 1; }));
  send_text(good, "close");
  send_text(good, "after close");
  ASSERT_TRUE(wait_until([&] { return read_available(good) < 0; }));
  EXPECT_THAT(log, ElementsAre("<disconnected>", "<disconnected>", "close"));
}

TEST_F(Local, SlowReaderCausesNoSpinningAndIsReportedWhenDrained) {
  const Descriptor client = connect_client();
  const std::string message(9996, 'x');
  ssize_t unread_bytes = 0;
  for (; unread_bytes < 2'000'000; unread_bytes += 10'000)
    server->send_message(clients[0], to_bytes(message));
  EXPECT_EQ(server->get_queued_bytes(), std::size_t(unread_bytes));
  server->notify_when_drained(clients[0]);
  EXPECT_LT(run_loop_for(20ms), 10U);
  EXPECT_THAT(log, ElementsAre());
  ASSERT_TRUE(
      wait_until([&] { return (unread_bytes -= read_available(client)) == 0 && !log.empty(); }));
  EXPECT_THAT(log, ElementsAre("<drained>"));
}

TEST_F(Local, TotalQueueLimitEvictsTheClientWithTheOldestBacklog) {
  options.max_total_queued_bytes = 5'000'000;
  const std::array sockets{connect_client(), connect_client(), connect_client(), connect_client()};
  const std::string message(2'000'000, 'x');
  for (const int index : {2, 1, 3})
    ASSERT_TRUE(server->send_message(clients[index], to_bytes(message)));
  EXPECT_EQ(server->get_queued_bytes(), 2 * (kFrameHeaderBytes + message.size()));
  EXPECT_THAT(log, ElementsAre());
  ASSERT_TRUE(wait_until([&] { return read_available(sockets[2]) < 0 && !log.empty(); }));

  ASSERT_TRUE(wait_until([&] {
    return read_available(sockets[1]) + read_available(sockets[3]) == 0 &&
           server->get_queued_bytes() == 0;
  }));
  EXPECT_THAT(log, ElementsAre("<disconnected>"));
  EXPECT_EQ(server->size(), 3U);
}

TEST_F(Local, ClientsBeyondTheLimitAreClosedImmediately) {
  options.max_clients = 1;
  const Descriptor first = connect_client();
  const Descriptor second = connect_local(options.path);
  ASSERT_TRUE(wait_until([&] { return read_available(second) < 0; }));
  EXPECT_EQ(clients.size(), 1U);
}

}  // namespace
}  // namespace rollcall::transport
