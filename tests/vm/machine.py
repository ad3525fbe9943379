"""Packs the arm64 build into an initramfs, boots it in QEMU, and collects each command's result."""
import re
import shutil
import subprocess
from pathlib import Path

from support import ROOT, run

BUILD = ROOT / "build-arm64"
SYSROOT = ROOT / "build-sysroot"
LIBRARY_FOLDERS = [SYSROOT / "lib/aarch64-linux-gnu", SYSROOT / "usr/lib/aarch64-linux-gnu"]
OPENED_AT_RUN_TIME = ["libgcc_s.so.1", "libmicrohttpd.so.12", "libpfm.so.4"]
TIMEOUT = 600

# QEMU's options, then the kernel's.
MACHINES = {
    "exact": ("-smp 1 -icount shift=0,sleep=off -accel tcg,thread=single", ""),
    "isolated": ("-smp 2 -accel tcg,thread=multi", "nohz_full=1 isolcpus=1"),
}


def is_elf(path):
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def needed_by(files):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]",
                          run("aarch64-linux-gnu-readelf", "-d", *files).stdout))


def copy_libraries(programs, into):
    wanted = needed_by(programs) | set(OPENED_AT_RUN_TIME)
    while found := [folder / name for name in wanted for folder in LIBRARY_FOLDERS
                    if (folder / name).exists() and not (into / name).exists()]:
        for library in found:
            shutil.copy(library, into)
        wanted = needed_by(found)


def make_root(root):
    def unwanted(_, names):
        return [name for name in names
                if name.endswith((".p", ".a", ".ninja", ".json")) or name.startswith("meson-")]

    shutil.copytree(BUILD, root / "build", symlinks=True, ignore=unwanted)
    for folder in ("bin", "dev", "etc", "lib", "proc", "sys", "tmp"):
        (root / folder).mkdir()
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    shutil.copy(SYSROOT / "bin/busybox", root / "bin")
    (root / "bin/sh").symlink_to("busybox")
    shutil.copy(Path(__file__).with_name("init"), root)
    for script in ROOT.glob("tests/**/*.sh"):
        (root / script.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
        shutil.copy(script, root / script.relative_to(ROOT))
    copy_libraries([path for path in root.glob("build/**/*") if path.is_file() and is_elf(path)],
                   root / "lib")


def boot(machine, commands, root):
    """Returns the console's text, and the status and output of each command that finished."""
    (root / "commands").write_text("".join(command + "\n" for command in commands))
    image = root.with_name("initramfs")
    run("cpio", "--quiet", "-o", "-H", "newc", "-R", "0:0", "-O", image, cwd=root,
        input="".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*"))))

    options, kernel_options = MACHINES[machine]
    qemu = ["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72", *options.split(), "-m",
            "1024", "-nic", "none", "-nodefaults", "-display", "none", "-serial", "stdio",
            "-no-reboot", "-kernel", next(SYSROOT.glob("boot/vmlinuz-*")), "-initrd", image,
            "-append", f"console=ttyAMA0 loglevel=3 panic=-1 {kernel_options}"]
    try:
        output = subprocess.run(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                stderr=subprocess.STDOUT, timeout=TIMEOUT).stdout
    except subprocess.TimeoutExpired as expired:
        output = (expired.stdout or b"") + b"\n(the guest timed out)"
    console = output.decode(errors="replace").replace("\r", "")
    return console, {commands[int(number)]: (int(status), text.strip()) for number, text, status
                     in re.findall(r"@@ begin (\d+)\n(.*?)\n@@ end \1 (\d+)", console, re.S)}
