#include "membership/agent/metrics_server.h"

#include <sys/socket.h>

#include <array>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <list>
#include <optional>
#include <utility>

#include "transport/ip/socket.h"
#include "transport/os/acceptor.h"
#include "transport/os/setup_error.h"

namespace rollcall::agent {
namespace {

namespace http = boost::beast::http;

Descriptor open_listener(const Address& address) {
  Descriptor socket = transport::open_socket(address, SOCK_STREAM);
  transport::set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (!socket || !transport::bind_socket(socket.get(), address) ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    throw transport::SetupError("serve metrics on " + address.to_string(), errno,
                                "choose another address or port for --metrics");
  }
  return socket;
}

std::string format_response(std::string_view status, const std::string& body) {
  return "HTTP/1.1 " + std::string(status) +
         "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: " +
         std::to_string(body.size()) + "\r\nConnection: close\r\n\r\n" + body;
}

}  // namespace

class MetricsServer::Impl {
 public:
  Impl(transport::EventLoop& loop, const Address& address, std::function<std::string()> render)
      : loop_(loop),
        render_(std::move(render)),
        acceptor_(loop, open_listener(address),
                  [this](Descriptor socket) { accept_scraper(std::move(socket)); }) {}

 private:
  struct Scraper {
    http::request_parser<http::empty_body> parser;  // rejects a header over 8 KiB
    std::string receive_buffer;
    std::string send_buffer;
    std::optional<transport::DescriptorWatcher> socket;
    std::optional<transport::Timer> timeout_timer;
  };
  using Entry = std::list<Scraper>::iterator;

  void accept_scraper(Descriptor socket) {
    if (scrapers_.size() == kMaxScrapers) scrapers_.pop_front();
    const auto scraper = scrapers_.emplace(scrapers_.end());
    scraper->socket.emplace(loop_, std::move(socket), [this, scraper] { read_request(scraper); });
    scraper->timeout_timer.emplace(loop_, [this, scraper] { scrapers_.erase(scraper); });
    scraper->timeout_timer->schedule_after(kRequestTimeout);
  }

  void read_request(Entry scraper) {
    std::array<char, 4096> block{};
    const ssize_t byte_count =
        ::recv(scraper->socket->get_descriptor(), block.data(), block.size(), 0);
    if (byte_count < 0 && errno == EAGAIN) return;
    if (byte_count <= 0) return void(scrapers_.erase(scraper));

    std::string& receive_buffer = scraper->receive_buffer.append(block.data(), byte_count);
    boost::beast::error_code error;
    receive_buffer.erase(0, scraper->parser.put(boost::asio::buffer(receive_buffer), error));
    if (error == http::error::need_more) return;

    const auto& request = scraper->parser.get();
    const std::string_view target = request.target();
    if (error || request.method() != http::verb::get) {
      scraper->send_buffer = format_response("400 Bad Request", "use GET /metrics\n");
    } else if (target.substr(0, target.find('?')) != "/metrics") {
      scraper->send_buffer = format_response("404 Not Found", "use GET /metrics\n");
    } else {
      scraper->send_buffer = format_response("200 OK", render_());
    }
    scraper->socket->pause_reading();
    write_response(scraper);
  }

  void write_response(Entry scraper) {
    std::string& send_buffer = scraper->send_buffer;
    const ssize_t byte_count = ::send(scraper->socket->get_descriptor(), send_buffer.data(),
                                      send_buffer.size(), MSG_NOSIGNAL);
    if (byte_count > 0) send_buffer.erase(0, byte_count);
    if (send_buffer.empty() || (byte_count < 0 && errno != EAGAIN))
      return void(scrapers_.erase(scraper));
    scraper->socket->notify_when_writable([this, scraper] { write_response(scraper); });
  }

  transport::EventLoop& loop_;
  std::function<std::string()> render_;
  std::list<Scraper> scrapers_;
  transport::Acceptor acceptor_;
};

MetricsServer::MetricsServer(transport::EventLoop& loop, const Address& address,
                             std::function<std::string()> render)
    : impl_(std::make_unique<Impl>(loop, address, std::move(render))) {}
MetricsServer::~MetricsServer() = default;

}  // namespace rollcall::agent
