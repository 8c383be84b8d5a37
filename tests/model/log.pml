/* The replicated log of membership/consensus: elections, joint consensus, restarts, reboots and
 * generations. test_log_model.py checks it.
 *
 * It asserts that all committed entries of a generation lie on one branch, and that no generation
 * commits after a later one has.
 *
 * A message is an atomic step between two nodes, which may happen at any time or never, so every
 * loss, partition and verdict is covered. Entries form one global tree, and a node's log is the
 * path to its last entry. An entry has no content: a leader's no-op stands for any command.
 * Bootstrap, `forget --force` and leases are not modelled. */

#define N 3
#define MAX_ENTRIES 12
#define ROUNDS 8 /* a term is ballot * ROUNDS + round */
#define NONE MAX_ENTRIES

/* Each rule that `weakened` can disable. */
#define STRICT_MAJORITY 1      /* half of the voters are no quorum */
#define JOINT_QUORUM 2         /* a change needs the old voters too */
#define REPLICA_IDENTITY 3     /* a rebooted node is a new replica */
#define DURABLE_BEFORE_CHANGE 4
#define DURABLE_BEFORE_COMMIT 5 /* of a generation's first entry */

/* From the environment. The counts are what remains of each kind of step. */
byte weakened, initial_voters;
byte election_count, change_count, restart_count, reboot_count, generation_count;

/* The tree. Sets of nodes and of entries are bit masks. */
byte entry_count = 1;
short ancestors[MAX_ENTRIES + 1]; /* including the entry itself */
byte entry_term[MAX_ENTRIES + 1];
byte configuration[MAX_ENTRIES + 1]; /* the latest configuration entry on its path */
/* Of a configuration entry. `replicas` has the nodes whose present replica it names. */
byte voters[MAX_ENTRIES], old_voters[MAX_ENTRIES], replicas[MAX_ENTRIES], old_replicas[MAX_ENTRIES];
byte generation[MAX_ENTRIES];

/* The nodes. `last`, `commit` and the round of `term` are in the checkpoint. */
byte term[N], last[N], commit[N] = NONE;
bit is_leader[N];
byte recorded[N], synced[N]; /* the highest configuration seen, and the one on stable storage */
byte promised[N];            /* a ballot, on stable storage */

byte ballot_count;
byte highest_commit; /* only for the assertions */

hidden byte j, e, granted, stored;

#define HAS(set, member) (((set) >> (member)) & 1)
#define COUNT(set) (HAS(set, 0) + HAS(set, 1) + HAS(set, 2))
#define IS_MAJORITY(set, all) \
  (2 * COUNT((set) & (all)) + (weakened == STRICT_MAJORITY) > COUNT(all))
#define IS_JOINT_MAJORITY(set, old_set, c) \
  (IS_MAJORITY(set, voters[c]) && \
   (old_voters[c] == 0 || weakened == JOINT_QUORUM || IS_MAJORITY(old_set, old_voters[c])))
#define IS_NODE_QUORUM(set, c) IS_JOINT_MAJORITY(set, set, c)
#define IS_QUORUM(set, c) IS_JOINT_MAJORITY((set) & replicas[c], (set) & old_replicas[c], c)
/* Compares two positions. Within a term, later entries have higher numbers. */
#define IS_AT_LEAST(a, b) \
  (entry_term[a] > entry_term[b] || (entry_term[a] == entry_term[b] && (a) >= (b)))
#define FOR_SET(test) (test(0) | test(1) << 1 | test(2) << 2)
#define BALLOT(t) ((t) / ROUNDS)
#define LATEST(i) configuration[last[i]]

/* Tests of node k by node i. A follower that a leader counts has acknowledged in the leader's term. */
#define GRANTS_VOTE(k) \
  (HAS(set, k) && term[k] <= term[i] && (last[k] == NONE || IS_AT_LEAST(last[i], last[k])))
#define GRANTS_GENERATION(k) (HAS(set, k) && IS_AT_LEAST(recorded[i], recorded[k]))
#define HAS_ENTRY(k) (term[k] == term[i] && last[k] == last[i])
#define HAS_SYNCED(k) (term[k] == term[i] && IS_AT_LEAST(synced[k], LATEST(i)))
#define IS_DURABLE IS_QUORUM(FOR_SET(HAS_SYNCED), LATEST(i))

inline append_entry() {
  e = entry_count;
  entry_count++;
  ancestors[e] = ancestors[last[i]] | 1 << e;
  entry_term[e] = term[i];
  configuration[e] = LATEST(i);
  last[i] = e
}

inline append_configuration(new_set, new_replica_set, old_set, old_replica_set) {
  voters[entry_count] = new_set;
  replicas[entry_count] = new_replica_set;
  old_voters[entry_count] = old_set;
  old_replicas[entry_count] = old_replica_set;
  generation[entry_count] = generation[LATEST(i)];
  append_entry();
  configuration[e] = e;
  recorded[i] = e
}

inline enter_term(node, new_term) {
  if
  :: term[node] < new_term -> term[node] = new_term; is_leader[node] = 0
  :: else
  fi
}

/* The votes of the nodes in `set`, and the first change of voters to `set`. */
#define STEPS_WITH_SET \
  :: d_step { \
       election_count > 0 && HAS(set, i) && last[i] != NONE && entry_count < MAX_ENTRIES && \
       BALLOT(entry_term[last[i]]) == BALLOT(term[i]) && FOR_SET(GRANTS_VOTE) == set && \
       IS_QUORUM(set, LATEST(i)) -> elect_leader() } \
  :: d_step { \
       generation_count > 0 && HAS(set, i) && entry_count + 1 < MAX_ENTRIES && \
       FOR_SET(GRANTS_GENERATION) == set && IS_NODE_QUORUM(set, recorded[i]) -> \
       start_generation() } \
  :: d_step { \
       change_count > 0 && CAN_CHANGE && HAS_CURRENT_TERM && old_voters[LATEST(i)] == 0 && \
       (set != voters[LATEST(i)] || (set & replicas[LATEST(i)]) != set) -> \
       change_count--; \
       append_configuration(set, set, voters[LATEST(i)], replicas[LATEST(i)]) }

#define HAS_CURRENT_TERM (entry_term[LATEST(i)] == term[i])
#define IS_COMMITTED \
  (is_leader[i] && entry_count < MAX_ENTRIES && commit[i] == last[i])
#define CAN_CHANGE (IS_COMMITTED && (weakened == DURABLE_BEFORE_CHANGE || IS_DURABLE))

inline elect_leader() {
  election_count--;
  granted = term[i] + 1;
  for (j : 0 .. N - 1) {
    if
    :: HAS(set, j) -> enter_term(j, granted)
    :: else
    fi
  }
  is_leader[i] = 1;
  append_entry()
}

/* The same nodes stay voters, with the replicas that voted. Each vote is synced with the record. */
inline start_generation() {
  generation_count--;
  ballot_count++;
  for (j : 0 .. N - 1) {
    if
    :: HAS(set, j) ->
       enter_term(j, ballot_count * ROUNDS);
       promised[j] = ballot_count;
       synced[j] = recorded[j]
    :: else
    fi
  }
  stored = recorded[i];
  last[i] = stored;
  append_configuration(voters[stored], set, old_voters[stored], set);
  ancestors[e] = 1 << e;
  generation[e]++;
  commit[i] = NONE;
  is_leader[i] = 1
}

inline commit_entry() {
  commit[i] = last[i];
  e = generation[LATEST(i)];
  stored = generation[configuration[highest_commit]];
  assert(e >= stored);
  assert(e > stored || HAS(ancestors[last[i]], highest_commit) ||
         HAS(ancestors[highest_commit], last[i]));
  if
  :: e > stored || HAS(ancestors[last[i]], highest_commit) -> highest_commit = last[i]
  :: else
  fi
}

#define CAN_REPLICATE(k) (is_leader[i] && term[k] <= term[i] && last[k] != last[i])
inline replicate_log(k) {
  enter_term(k, term[i]);
  last[k] = last[i];
  commit[k] = commit[i];
  if
  :: IS_AT_LEAST(LATEST(i), recorded[k]) -> recorded[k] = LATEST(i)
  :: else
  fi
}

/* The record that was not synced is lost, but for what the checkpoint's log has. */
inline restart_agent() {
  is_leader[i] = 0;
  recorded[i] = synced[i];
  if
  :: last[i] != NONE && IS_AT_LEAST(LATEST(i), synced[i]) -> recorded[i] = LATEST(i)
  :: else
  fi
}

inline reboot_host() {
  reboot_count--;
  for (j : 0 .. MAX_ENTRIES - 1) {
    if
    :: weakened != REPLICA_IDENTITY ->
       replicas[j] = replicas[j] & ~(1 << i);
       old_replicas[j] = old_replicas[j] & ~(1 << i)
    :: else
    fi
  }
  last[i] = NONE;
  commit[i] = NONE;
  restart_agent();
  e = entry_term[synced[i]];
  term[i] = (promised[i] * ROUNDS > e -> promised[i] * ROUNDS : e)
}

/* One process for each node and each set of nodes that is not empty. */
proctype set_steps(byte i; byte set) {
end:
  do
  STEPS_WITH_SET
  od
}

proctype node_steps(byte i) {
end:
  do
  :: d_step { CAN_REPLICATE((i + 1) % N) -> replicate_log((i + 1) % N) }
  :: d_step { CAN_REPLICATE((i + 2) % N) -> replicate_log((i + 2) % N) }
  :: d_step {
       is_leader[i] && commit[i] != last[i] && IS_QUORUM(FOR_SET(HAS_ENTRY), LATEST(i)) &&
       (commit[i] != NONE || weakened == DURABLE_BEFORE_COMMIT || IS_DURABLE) -> commit_entry() }
  /* The same configuration again, in the current term. */
  :: d_step {
       IS_COMMITTED && !HAS_CURRENT_TERM && (change_count > 0 || old_voters[LATEST(i)] != 0) ->
       stored = LATEST(i);
       append_configuration(voters[stored], replicas[stored], old_voters[stored], old_replicas[stored]) }
  /* The end of joint consensus. */
  :: d_step {
       CAN_CHANGE && HAS_CURRENT_TERM && old_voters[LATEST(i)] != 0 ->
       stored = LATEST(i);
       append_configuration(voters[stored], replicas[stored], 0, 0) }
  :: d_step { synced[i] != recorded[i] -> synced[i] = recorded[i] }
  /* Any message carries its sender's term. */
  :: d_step { election_count > 0 && term[i] < term[(i + 1) % N] -> enter_term(i, term[(i + 1) % N]) }
  :: d_step { election_count > 0 && term[i] < term[(i + 2) % N] -> enter_term(i, term[(i + 2) % N]) }
  :: d_step { restart_count > 0 -> restart_count--; restart_agent() }
  :: d_step { reboot_count > 0 -> reboot_host() }
  od
}

/* Entry 0 is committed and synced everywhere, and node 0 leads. */
init {
  byte node, set;
  atomic {
    c_code {
      now.weakened = atoi(getenv("WEAKENED"));
      now.initial_voters = atoi(getenv("VOTERS"));
      now.election_count = atoi(getenv("ELECTIONS"));
      now.change_count = atoi(getenv("CHANGES"));
      now.restart_count = atoi(getenv("RESTARTS"));
      now.reboot_count = atoi(getenv("REBOOTS"));
      now.generation_count = atoi(getenv("GENERATIONS"));
    };
    ancestors[0] = 1;
    voters[0] = initial_voters;
    replicas[0] = initial_voters;
    is_leader[0] = 1;
    for (node : 0 .. N - 1) {
      commit[node] = 0;
      run node_steps(node);
      for (set : 1 .. (1 << N) - 1) {
        run set_steps(node, set)
      }
    }
  }
}
