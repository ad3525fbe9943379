"""Asks real shells, with the project's completion loaded, what they offer for a line."""
import os
import pty
import select
import shlex
import subprocess
from pathlib import Path

from pages import GENERATED
from support import run

PROMPT = b"<ready>"

# Each binds Ctrl-T to put every completion on the line, and Ctrl-B to save the line.
BASH = f"""
PS1='<''ready>'
. /usr/share/bash-completion/bash_completion
. {shlex.quote(str(GENERATED))}/ownperf
bind '"\\C-t": insert-completions'
bind -x '"\\C-b": echo "$READLINE_LINE" >~/line; READLINE_LINE='
"""
ZSH = f"""
PS1='<''ready>'
fpath=({shlex.quote(str(GENERATED))} $fpath)
autoload compinit && compinit -u -D
everything() {{ _main_complete; compstate[insert]=all; compstate[list]= }}
save() {{ print -r -- $BUFFER >~/line; BUFFER= }}
zle -C everything complete-word everything
zle -N save
bindkey -e '^T' everything '^B' save
"""


class Interactive:
    """bash and zsh complete only at a terminal."""

    def __init__(self, name, environment):
        self.home = Path(environment["HOME"])
        (self.home / f".{name}rc").write_text({"bash": BASH, "zsh": ZSH}[name])
        self.terminal, theirs = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", name, *(["-d"] if name == "zsh" else []), "-i"],
            stdin=theirs, stdout=theirs, stderr=theirs, env=environment, cwd=self.home)
        os.close(theirs)
        self.wait_for(PROMPT)

    def wait_for(self, *texts):
        """They come in this order."""
        seen = b""
        for text in texts:
            while text not in seen:
                assert select.select([self.terminal], [], [], 120)[0], seen
                seen += os.read(self.terminal, 65536)
            seen = seen.partition(text)[2]

    def complete(self, line):
        os.write(self.terminal, f"{line}\x14\x02echo $((6 * 7))done\r".encode())
        self.wait_for(b"42done", PROMPT)
        kept = line[:line.rindex(" ") + 1]
        result = (self.home / "line").read_text().rstrip("\n")
        assert result.startswith(kept)
        return [] if result == line else result[len(kept):].split()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


class Fish:
    def __init__(self, environment):
        self.environment = environment

    def complete(self, line):
        result = run("fish", "--no-config", "-c", "source $argv[1]; complete -C $argv[2]",
                     GENERATED / "ownperf.fish", line, env=self.environment,
                     cwd=self.environment["HOME"])
        assert not result.stderr
        return [offer.split("\t")[0] for offer in result.stdout.splitlines()]

    def close(self):
        pass
