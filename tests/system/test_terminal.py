"""Terminal output: top, colour, progress, the man page and completion."""

import re
import shlex

from lab import ROOT, get_built_path, get_rollcall_path

GREEN = "\x1b[32m"


class Terminal:
    """A real terminal, in a tmux server on `host`."""

    def __init__(self, lab, host, command):
        self.lab, self.host = lab, host
        self.run_tmux("-f", "/dev/null", "new-session", "-d", "-x", 80, "-y", 24, "sh", "-c",
                      f"{command}; echo status $?; exec cat")

    def run_tmux(self, *arguments):
        return self.host.run("tmux", *arguments).stdout

    def capture_screen(self, *options):
        return self.run_tmux("capture-pane", "-p", *options)

    def wait_for_pattern(self, pattern):
        self.lab.wait_until(lambda: re.search(pattern, self.capture_screen(), re.MULTILINE),
                            lambda: f"{pattern} in\n{self.capture_screen()}")


def open_terminal(cluster, arguments):
    return Terminal(cluster.lab, cluster[0].host,
                    f"{shlex.quote(str(get_rollcall_path()))} {arguments}")


def test_top_updates_on_cluster_window_and_agent_changes(create_cluster):
    cluster = create_cluster(6)
    top = open_terminal(cluster, "top")
    top.wait_for_pattern(r"^\. n0  \. n1  \. n2  \. n3  \. n4  \. n5$")
    assert GREEN in top.capture_screen("-e")
    cluster[2].kill()
    top.wait_for_pattern(r"5 alive +1 failed[\s\S]*X n2[\s\S]*\ds ago +failed +n2 +crashed")
    top.run_tmux("resize-window", "-x", 20, "-y", 24)
    top.wait_for_pattern(r"^\. n0  \. n1  X n2\n\. n3")
    top.run_tmux("resize-window", "-x", 80, "-y", 24)
    cluster[0].pause()
    top.wait_for_pattern("the agent does not answer")
    cluster[0].kill()
    top.wait_for_pattern("agent-lost")
    assert "alive" not in top.capture_screen()
    top.run_tmux("send-keys", "q")
    top.wait_for_pattern(r"\Astatus 0")


def test_colour_requires_a_terminal_and_respects_no_color(create_cluster):
    cluster = create_cluster(1)
    program = shlex.quote(str(get_rollcall_path()))
    terminal = open_terminal(cluster,
                             f"members; NO_COLOR=1 {program} members; {program} members | cat")
    terminal.wait_for_pattern("status 0")
    rows = [row for row in terminal.capture_screen("-e").splitlines() if "alive" in row]
    assert [GREEN in row for row in rows] == [True, False, False]


def test_wait_shows_progress_and_then_only_its_result(create_cluster):
    cluster = create_cluster(2, start=False)
    waiting = open_terminal(cluster, "wait --nodes 2")
    waiting.wait_for_pattern("waiting for the agent")
    cluster[0].start()
    waiting.wait_for_pattern(r"1 of 2 nodes alive; \d+s left")
    cluster[1].start()
    waiting.wait_for_pattern(r"\A2 nodes alive\nstatus 0")


def test_completion_offers_subcommands_options_values_and_members(create_cluster):
    cluster = create_cluster(2, start=False)
    cluster[0].start()
    cluster[1].start("--name", "n$(x)")
    cluster.wait_for_event("joined", "n$(x)", [cluster[0]])
    cluster.wait_for_event("joined", "n0", [cluster[1]])
    cluster[1].kill()
    cluster.wait_for_event("failed", "n$(x)", [cluster[0]])
    script = ('source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
              '_rollcall "$1" "${@: -1}"; echo "${COMPREPLY[*]}"')
    for line, expected in {"wa": "watch wait", "key r": "rotate remove",
                           "watch --e": "--event --exec",
                           "members --state failed,mi": "failed,missing",
                           "agent --psm2 ": "auto require off", "agent --key-file ": "",
                           "ep": "epoch", "agree --op m": "min max", "run --exclusive ": "",
                           "forget ": r"n\$\(x\)"}.items():
        completed = cluster[0].host.run("bash", "-c", script,
                                        ROOT / "tools/rollcall/completion.bash",
                                        get_rollcall_path(), *line.split(" "))
        assert completed.stdout == expected + "\n", line


def test_manual_and_docs_cover_every_subcommand(create_lab):
    host = create_lab(1).hosts[0]
    manual = host.run("groff", "-man", "-ww", "-Tascii", "-P-cbou",
                      get_built_path("tools/rollcall.1"))
    assert manual.stderr == ""
    version = host.run(get_rollcall_path(), "--version").stdout
    assert re.fullmatch(r"rollcall \d+\.\d+\.\d+\n", version) and version.strip() in manual.stdout
    docs = (ROOT / "docs/commands.md").read_text()
    subcommands = re.findall(r"^  (\S+(?: [a-z]+)?)  ",
                             host.run(get_rollcall_path(), "--help").stdout, re.M)
    assert "key new" in subcommands
    for subcommand in subcommands:
        assert f"rollcall {subcommand} [OPTIONS]" in manual.stdout and f"`{subcommand}" in docs
        help_text = host.run(get_rollcall_path(), *subcommand.split(), "--help").stdout
        for option in re.findall(r"^  (?:-.,)?(--[\w-]+)", help_text, re.M):
            assert option in manual.stdout and option in docs, (subcommand, option)


def test_an_exclusive_program_reads_the_terminal_and_its_group_gets_ctrl_c(create_cluster):
    cluster = create_cluster(1, "--expect-nodes", 1)
    # The shell runs its trap only after its child has ended.
    script = "read line; trap 'exit 5' INT; sh -c \"echo got $line; exec sleep 600\""
    program = shlex.quote(str(get_rollcall_path()))
    terminal = Terminal(cluster.lab, cluster[0].host,
                        f"trap : INT; {program} run --exclusive x -- sh -c {shlex.quote(script)}")
    terminal.run_tmux("send-keys", "hello", "Enter")
    terminal.wait_for_pattern("got hello")
    terminal.run_tmux("send-keys", "C-c")
    terminal.wait_for_pattern("status 5")
