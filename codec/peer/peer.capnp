# Plaintext of the messages between agents. codec/peer/message.h documents the fields.
# The version range is in the unencrypted packet prefix, so it can be read without the key.
@0xd3a1f6c27b9e4e55;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::peer::schema");

struct GossipEntry {
  name @0 :Data;
  tags @1 :Data;  # each key and each value ends with a NUL
  generation @2 :UInt64;
  ipHigh @3 :UInt64;
  ipLow @4 :UInt64;
  psm2Id @5 :UInt64;
  span @6 :UInt64;
  incarnation @7 :UInt32;
  psm2Epoch @8 :UInt32;
  probeIntervalMs @9 :UInt32;
  failAfterMs @10 :UInt32;
  stallAfterMs @11 :UInt32;
  ageMs @12 :UInt32;
  port @13 :UInt16;
  closedPort @14 :UInt16;
  state @15 :UInt8;
  reason @16 :UInt8;
  udpRail @17 :UInt8;
  psm2Rail @18 :UInt8;
  portState @19 :UInt8;
  retransmit @20 :Bool;
  offFabric @21 :Bool;
  # `otherIpCount` addresses of 16 bytes, which share `port`. Then each network: a byte with the index
  # of its address, its state << 3 and its carrier << 5; its prefix length; its interface; a NUL.
  attachments @22 :Data;
  otherIpCount @23 :UInt8;
}

struct SlotUpdate {
  payload @0 :Data;
  owner @1 :UInt64;
  generation @2 :UInt64;
  span @3 :UInt64;
  version @4 :UInt32;
  previousVersion @5 :UInt32;
  slot @6 :UInt16;
  retransmit @7 :Bool;
}

struct Contact {
  position @0 :UInt64;
  generation @1 :UInt64;
  ipHigh @2 :UInt64;
  ipLow @3 :UInt64;
  port @4 :UInt16;
}

struct Welcome {
  nameOwner @0 :Contact;
  isAlone @1 :Bool;
  nameOwnerState @2 :UInt8;
  nameOwnerReason @3 :UInt8;
  generationClock @4 :UInt64;
}

struct Summary {
  position @0 :UInt64;
  watermark @1 :UInt32;
  generationTag @2 :UInt16;
  recordTag @3 :UInt16;
}

struct Fetch {
  summaries @0 :List(Summary);
  bucketsLow @1 :UInt64;
  bucketsHigh @2 :UInt64;
  from @3 :UInt64;
  until @4 :UInt64;
  includeHistory @5 :Bool;
  memberCount @6 :UInt32;
}

struct Message {
  position @0 :UInt64;
  generation @1 :UInt64;
  ipHigh @2 :UInt64;
  ipLow @3 :UInt64;
  target @4 :UInt64;
  targetGeneration @5 :UInt64;
  timestampNs @6 :Int64;
  token @7 :UInt64;
  incarnation @8 :UInt32;
  reportedIncarnation @9 :UInt32;
  port @10 :UInt16;
  reportedState @11 :UInt8;
  reportedReason @12 :UInt8;
  multiRailCopy @13 :Bool;

  records @14 :List(GossipEntry);
  slotUpdates @15 :List(SlotUpdate);

  union {
    gossip @16 :Void;
    hello @17 :Welcome;  # blank padding, so that the request is as long as its response
    welcome @18 :Welcome;
    heartbeat :group {
      digest @19 :UInt64;
      syncHint @20 :Bool;
    }
    ping :group {
      purpose @21 :UInt8;
    }
    ack :group {
      purpose @22 :UInt8;
    }
    pingRequest :group {
      timeoutUs @23 :UInt32;
      checkHost @24 :Bool;
    }
    pingReport :group {
      subject @25 :UInt64;
      timeoutUs @26 :UInt32;
      outcome @27 :UInt8;
    }
    compare :group {
      digests @28 :List(UInt32);
      reciprocal @29 :Bool;
    }
    differences :group {
      bucketsLow @30 :UInt64;
      bucketsHigh @31 :UInt64;
    }
    fetch @32 :Fetch;
    page :group {
      resumePosition @33 :UInt64;
      end @34 :UInt8;
    }
    unicast @35 :Data;
  }
}
