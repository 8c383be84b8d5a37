# The messages on an agent's Unix socket, documented in docs/socket-protocol.md.
@0x9aa694f7c86d752b;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("rollcall::local::schema");

# Wall times are microseconds since 1970. A field's name gives the unit of a duration.

enum State { missing @0; alive @1; suspect @2; failed @3; left @4; }
enum Reason {
  none @0; crashed @1; unreachable @2; stalled @3; restarted @4;
  exited @5; launchFailed @6; hung @7; agentLost @8; nodeFailed @9; forgotten @10;
}
enum Kind { node @0; worker @1; }
enum Rail { udp @0; psm2 @1; network @2; }
enum RailState { off @0; up @1; down @2; }
enum PortState { noAdapter @0; down @1; init @2; armed @3; active @4; }

struct Tag {
  key @0 :Text;
  value @1 :Text;
}

struct NamedRail {
  name @0 :Text;  # "udp/eth0"
  state @1 :RailState;
}

struct Member {
  name @0 :Text;
  kind @1 :Kind;
  instance @2 :UInt64;
  state @3 :State;
  reason @4 :Reason;
  since @5 :Int64;
  tags @6 :List(Tag);
  onRoster @7 :Bool;
  detail @8 :Text;

  # Nodes only.
  address @9 :Text;
  udp @10 :RailState;
  psm2 @11 :RailState;
  portState @12 :PortState;
  networks @25 :List(NamedRail);

  # Workers only.
  node @13 :Text;
  pid @14 :UInt32;
  group @15 :Text;
  hasRank @16 :Bool;
  rank @17 :UInt32;
  epid @18 :UInt64;
  hasExitCode @19 :Bool;
  exitCode @20 :Int32;
  hasSignal @21 :Bool;
  signal @22 :Int32;
  groupSize @23 :UInt32;
  oom @24 :Bool;  # the kernel killed it for memory
}

# Client to agent.

struct Request {
  version @0 :UInt16;  # stays first in every version
  union {
    getStatus @1 :Void;
    subscribe @2 :Subscribe;
    changeTags @3 :ChangeTags;
    send @4 :Send;
    leave @5 :Leave;
    forget @6 :Text;
    keyCommand @7 :KeyCommand;
    ping @8 :Ping;
    registerWorker @9 :RegisterWorker;
    updateWorker @10 :UpdateWorker;
    endWorker @11 :EndWorker;
    getTable @12 :Void;
    openGroup @14 :Text;
    getEpoch @15 :GetEpoch;
    setMinSize @16 :SetMinSize;
    offerSpare @17 :OfferSpare;
    rejoin @18 :Rejoin;
    agree @19 :Agree;
    confirmAgreed @20 :ConfirmAgreed;
    acquireLock @21 :AcquireLock;
    releaseLock @22 :UInt64;
    listLocks @23 :Void;
    forceForget @24 :ForceForget;
    reportStderr @25 :ReportStderr;
    reportProgress @26 :ReportProgress;
    awaitHung @27 :UInt64;  # a worker's instance
    listStragglers @28 :ListStragglers;
  }
  id @13 :UInt32;  # chosen by the client
}

struct Subscribe {
  follow @0 :Bool = true;
  workers @1 :Bool = true;
  view @2 :Bool = true;
}

struct ChangeTags {
  set @0 :List(Tag);
  remove @1 :List(Text);
}

struct Send {
  topic @0 :Text;
  text @1 :Text;
}

struct Leave {
  all @0 :Bool;
}

struct KeyCommand {
  enum Action { list @0; add @1; use @2; remove @3; }
  action @0 :Action;
  key @1 :Data;  # 32 bytes, or none
  fingerprint @2 :UInt32;
  timeoutMs @3 :UInt32 = 5000;
}

struct Ping {
  timeoutMs @0 :UInt32 = 1000;
}

struct RegisterWorker {
  name @0 :Text;
  program @1 :Text;
  instance @2 :UInt64;
  inherited @3 :Bool;
  wrappedPid @4 :UInt32;
  group @5 :Text;
  hasRank @6 :Bool;
  rank @7 :UInt32;
  groupSize @8 :UInt32;
  launchTimeoutMs @9 :UInt32;
  tags @10 :List(Tag);
  epid @11 :UInt64;
}

struct UpdateWorker {
  set @0 :List(Tag);
  remove @1 :List(Text);
  hasEpid @2 :Bool;
  epid @3 :UInt64;
  group @4 :Text;
  hasRank @5 :Bool;
  rank @6 :UInt32;
  groupSize @7 :UInt32;
}

struct EndWorker {
  instance @0 :UInt64;
  launchFailed @1 :Bool;
  hasExitCode @2 :Bool;
  exitCode @3 :Int32;
  hasSignal @4 :Bool;
  signal @5 :Int32;
  detail @6 :Text;
}

struct ReportStderr {
  member @0 :Text;
  instance @1 :UInt64;
  text @2 :Text;
}

# Agent to client.

struct Response {
  version @0 :UInt16;  # stays first in every version
  union {
    done @1 :Void;
    refused @2 :Refused;
    event @3 :Event;
    viewChunk @4 :List(Member);
    synced @5 :Synced;
    statusReport @6 :StatusReport;
    keyReport @7 :KeyReport;
    pingReport @8 :List(PingRow);
    registered @9 :Registered;
    groupOpened @11 :UInt32;
    epochChunk @12 :List(EpochMember);
    epochReport @13 :EpochReport;
    agreed @14 :Agreed;
    lease @15 :Lease;
    lockList @16 :LockList;
    groupProgress @17 :GroupProgress;
  }
  id @10 :UInt32;  # of the request
}

struct Refused {
  enum Objection {
    malformed @0; otherVersion @1; invalid @2; tooLarge @3; busy @4;
    unknownMember @5; wrongState @6; nameTaken @7; rankTaken @8; failed @9; unsupported @10;
    excluded @11; noQuorum @12; timeout @13; notMember @14; operationMismatch @15;
    sizeConflict @16; clusterSizeUnknown @17; clusterMismatch @18; leaseLost @19;
  }
  objection @0 :Objection;
  text @1 :Text;
}

struct Event {
  enum Type {
    joined @0; suspect @1; cleared @2; failed @3; left @4; recovered @5; updated @6; rail @7;
    message @8; isolated @9; connected @10; gap @11; synced @12; agentLost @13;
    amended @14; dropped @15;
  }
  seq @0 :UInt64;
  time @1 :Int64;
  type @2 :Type;
  member @3 :Member;
  rail @4 :Rail;
  network @8 :Text;  # if `rail` is `network`: its name in `member.networks`
  from @5 :Text;
  topic @6 :Text;
  text @7 :Text;
}

struct Synced {
  seq @0 :UInt64;
  time @1 :Int64;
  node @2 :Text;
  isolated @3 :Bool;
  minority @4 :Bool;  # the agent sees at most half of the cluster
}

struct StatusReport {
  struct RailReport {
    state @0 :RailState;
    detail @1 :Text;
    packetsSent @2 :UInt64;
    bytesSent @3 :UInt64;
    packetsReceived @4 :UInt64;
    sendFailures @5 :UInt64;
    pingsSent @6 :UInt64;
    acksReceived @7 :UInt64;
    roundTripNs @8 :Int64;
  }
  struct NetworkReport {
    name @0 :Text;  # "udp/eth0"
    rail @1 :RailReport;
  }
  struct Counter {
    name @0 :Text;
    value @1 :UInt64;
  }
  struct Problem {
    kind @0 :Text;
    subject @1 :Text;
    text @2 :Text;
  }
  self @0 :Member;
  cluster @1 :Text;
  version @2 :Text;
  pid @3 :UInt32;
  started @4 :Int64;
  socket @5 :Text;
  keyFile @6 :Text;
  keys @7 :List(UInt32);
  probeIntervalMs @8 :UInt32;
  failAfterMs @9 :UInt32;
  stallAfterMs @10 :UInt32;
  isolated @11 :Bool;
  nodes @12 :List(UInt32);  # indexed by State
  workers @13 :List(UInt32);
  observers @14 :List(Text);
  observed @15 :List(Text);
  udp @16 :RailReport;
  psm2 @17 :RailReport;
  counters @18 :List(Counter);
  problems @19 :List(Problem);
  agreement @20 :AgreementStatus;
  networks @21 :List(NetworkReport);  # `udp` includes their packets
}

struct KeyReport {
  struct Holding {
    fingerprint @0 :UInt32;
    heldBy @1 :UInt32;
    usedBy @2 :UInt32;
  }
  struct Unconfirmed {
    node @0 :Text;
    why @1 :Text;
  }
  nodes @0 :UInt32;
  keys @1 :List(Holding);
  unconfirmed @2 :List(Unconfirmed);
}

struct PingRow {
  struct Result {
    enum Outcome { off @0; answered @1; silent @2; }
    outcome @0 :Outcome;
    roundTripNs @1 :Int64;
  }
  struct NetworkResult {
    name @0 :Text;  # the pinging node's name for it
    result @1 :Result;
  }
  node @0 :Text;
  udp @1 :Result;
  psm2 @2 :Result;
  networks @3 :List(NetworkResult);  # the same networks in every row
}

struct Registered {
  member @0 :Member;
  groupSize @1 :UInt32;
  launchTimeoutMs @2 :UInt32;
}

# Steps and stragglers.

struct ReportProgress {
  worker @0 :UInt64;
  hasStep @1 :Bool;
  step @2 :UInt64;
  waiting @3 :Bool;
}

struct ListStragglers {
  group @0 :Text;
  limit @1 :UInt32;
}

struct Straggler {
  member @0 :Member;
  step @1 :UInt64;
  waiting @2 :Bool;
}

struct GroupProgress {
  group @0 :Text;
  leadingStep @1 :UInt64;
  workerCount @2 :UInt32;
  stragglerCount @3 :UInt32;
  waitingCount @4 :UInt32;
  complete @5 :Bool;
  stragglers @6 :List(Straggler);
  waitingRanks @7 :List(UInt32);
  silentNodes @8 :List(Text);
}

# Epochs, `agree`, spares and locks. A negative timeoutMs never expires.

enum EpochState { active @0; undersized @1; blocked @2; excluded @3; }
enum QuorumState { unused @0; forming @1; available @2; blocked @3; }
enum Operation { and @0; or @1; min @2; max @3; sum @4; }

struct EpochMember {
  name @0 :Text;
  node @1 :Text;
  address @2 :Text;
  instance @3 :UInt64;
  rank @4 :UInt32;
  sinceEpoch @5 :UInt64;
}

struct EpochReport {
  group @0 :Text;
  number @1 :UInt64;
  state @2 :EpochState;
  groupSize @3 :UInt32;
  hasOwnIndex @4 :Bool;
  ownIndex @5 :UInt32;
  memberCount @6 :UInt32;
  members @7 :List(EpochMember);
}

struct GetEpoch {
  group @0 :Text;
  worker @1 :UInt64;
  after @2 :UInt64;
  cachedEpoch @3 :UInt64;
  follow @4 :Bool;
  timeoutMs @5 :Int64 = -1;
}

struct SetMinSize {
  worker @0 :UInt64;
  minSize @1 :UInt32;
}

struct OfferSpare {
  worker @0 :UInt64;
  group @1 :Text;
  minSize @2 :UInt32;
}

struct Rejoin {
  worker @0 :UInt64;
  timeoutMs @1 :Int64 = -1;
}

struct Agree {
  worker @0 :UInt64;
  callId @1 :UInt64;
  operation @2 :Operation;
  value @3 :Int64;
  cachedEpoch @4 :UInt64;
  needsConfirmation @5 :Bool;
  timeoutMs @6 :Int64 = -1;
  lastRound @7 :UInt64;
}

struct Agreed {
  value @0 :Int64;
  round @1 :UInt64;
  epoch @2 :EpochReport;
}

struct ConfirmAgreed {
  worker @0 :UInt64;
  callId @1 :UInt64;
}

struct AcquireLock {
  name @0 :Text;
  claimId @1 :UInt64;
  token @2 :UInt64;
  owner @3 :Text;
  coversProcessTree @4 :Bool;
  timeoutMs @5 :Int64 = -1;
}

struct Lease {
  token @0 :UInt64;
  expiryNs @1 :Int64;
}

struct LockRow {
  name @0 :Text;
  holder @1 :Text;
  token @2 :UInt64;
  revoked @3 :Bool;
  waiterCount @4 :UInt32;
  waiters @5 :List(Text);
}

struct LockList {
  locks @0 :List(LockRow);
  blocked @1 :Bool;
  more @2 :Bool;
}

struct ForceForget {
  nodes @0 :List(Text);
  timeoutMs @1 :Int64 = 10000;
}

struct GroupRow {
  name @0 :Text;
  epoch @1 :UInt64;
  state @2 :EpochState;
  memberCount @3 :UInt32;
  spareCount @4 :UInt32;
}

struct AgreementStatus {
  quorum @0 :QuorumState;
  expectedNodeCount @1 :UInt32;
  leader @2 :Text;
  voters @3 :List(Text);
  liveVoterCount @4 :UInt32;
  generation @5 :UInt32;
  term @6 :UInt64;
  commitIndex @7 :UInt64;
  lockCount @8 :UInt32;
  groups @9 :List(GroupRow);
}
