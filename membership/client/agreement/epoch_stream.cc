#include "membership/client/agreement/epoch_stream.h"

#include <tuple>
#include <utility>

#include "membership/client/core/interrupt.h"

namespace rollcall::client {
namespace {

// Returns the epoch that `result` completes. Errors go to `queue`.
std::optional<Epoch> assemble_epoch(const Session::Result& result, EpochAssembler& assembler,
                                    ResultQueue<Epoch>& queue) {
  if (assembler.add_chunk(result)) return std::nullopt;
  if (result) return assembler.make_epoch(std::get<local::EpochReport>(*result));
  queue.push_error(result.error());
  return std::nullopt;
}

}  // namespace

EpochStream::EpochStream(std::string socket, local::GetEpoch request, Instant first_deadline)
    : socket_(std::move(socket)),
      request_{std::move(request.group), request.worker, request.after, 0, true},
      deadline_(first_deadline) {}

Epoch EpochStream::receive_epoch() {
  if (!connection_) {
    connection_ = Connection::connect_to_agent(socket_, deadline_);
    socket_ = connection_->get_path();
    request_.timeout = get_remaining_timeout(deadline_);
    connection_->send_request(request_);
  }
  for (EpochAssembler assembler;;) {
    std::optional<local::Response> response =
        connection_->receive_response(get_stall_time(deadline_));
    if (!response) throw connection_->make_timeout_error();
    const Session::Result result(std::move(*response));
    if (!assembler.add_chunk(result))
      return assembler.make_epoch(std::get<local::EpochReport>(*result));
  }
}

Epoch EpochStream::wait_for_next() {
  while (true) {
    try {
      Epoch epoch = receive_epoch();
      if (std::tie(epoch.number, epoch.state) == std::tie(last_.number, last_.state)) continue;
      // The next agent repeats this epoch, whose state may have changed by then.
      request_.after = epoch.number - 1;
      deadline_ = kNever;
      return last_ = std::move(epoch);
    } catch (const Error& error) {
      connection_.reset();
      if (error.get_kind() != Error::Kind::kAgentLost || Instant::clock::now() >= deadline_) throw;
      sleep_interruptibly(make_deadline(kRetryInterval));
    }
  }
}

Spare::Spare(Session& session, local::OfferSpare request)
    : session_(session),
      epochs_(session, 1),
      id_(session.start_stream({[request = std::move(request)] { return local::Request(request); },
                                [this](const Session::Result& result) {
                                  const auto epoch = assemble_epoch(result, assembler_, epochs_);
                                  if (epoch) epochs_.push_value(*epoch);
                                  return epoch.has_value();
                                }})) {}

std::optional<Epoch> Spare::wait_for_rank(Instant deadline) {
  std::optional<Epoch> epoch = epochs_.pop_value(deadline);
  if (!epoch) return std::nullopt;
  epochs_.push_value(*epoch);  // for other threads and later calls
  if (is_published_) return epoch;
  try {
    session_.update_worker({.group = epoch->group,
                            .rank = Rank(epoch->members->at(epoch->own_index.value()).rank),
                            .group_size = epoch->group_size});
  } catch (const Error& error) {
    // The epoch decides the rank, even if this node's view still has a live worker with it.
    if (error.get_kind() != Error::Kind::kRefused) throw;
  }
  is_published_ = true;
  return epoch;
}

}  // namespace rollcall::client
