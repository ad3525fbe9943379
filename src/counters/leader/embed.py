"""Usage: embed.py NAME.bpf    Prints the BPF object as C, in an array NAME_object."""
import sys
from pathlib import Path

path = Path(sys.argv[1])
name = f"{path.stem}_object"
print(f"#include <stddef.h>\n_Alignas(8) const unsigned char {name}[] = {{")
print(",".join(map(str, path.read_bytes())))
print(f"}};\nconst size_t {name}_size = sizeof {name};")
