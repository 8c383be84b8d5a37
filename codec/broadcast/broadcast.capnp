# Payloads of an agent's broadcast and key slots. Times are cluster time, in nanoseconds.
@0xe67436d7c1a6a353;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::broadcast::schema");

struct BroadcastMessage {
  sequence @0 :UInt64;
  sentAt @1 :Int64;
  previousSentAt @2 :Int64;
  union {
    expired @3 :Void;
    message :group {
      topic @4 :Data;
      text @5 :Data;
    }
    forgetHost @6 :Data;
    keyRequest @7 :KeyRequest;
    shutdownRequest @8 :Void;
    endOfStream @10 :EndOfStream;
  }
  stream @9 :UInt64;
}

struct EndOfStream {
  sender @0 :Data;
  stream @1 :UInt64;
  lastSequence @2 :UInt64;
  lastSentAt @3 :Int64;
}

struct KeyRequest {
  enum Step { report @0; lock @1; add @2; use @3; remove @4; }
  id @0 :UInt64;
  step @1 :Step;
  key @2 :Data;
  fingerprint @3 :UInt32;
  lockDurationMs @4 :UInt32;
}

struct KeyAcks {
  struct Ack {
    requestId @0 :UInt64;
    error @1 :Data;
  }
  fingerprints @0 :List(UInt32);
  acks @1 :List(Ack);
}
