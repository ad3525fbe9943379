"""Usage: embed.py OBJECT    Prints the BPF object as C."""
import sys
from pathlib import Path

print("#include <stddef.h>\n_Alignas(8) const unsigned char credit_object[] = {")
print(",".join(map(str, Path(sys.argv[1]).read_bytes())))
print("};\nconst size_t credit_object_size = sizeof credit_object;")
