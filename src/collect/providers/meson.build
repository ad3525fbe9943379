full_sources += files(
  'go.c', 'list.c',
  'jit_files/jitdump.c', 'jit_files/perf_map.c', 'jit_files/provider.c',
  'runtime_api/discovery.c', 'runtime_api/interpreter.c', 'runtime_api/journal.c',
  'runtime_api/provider.c', 'runtime_api/reader.c', 'runtime_api/requests.c')
full_sources += files(
  'v8/code.c', 'v8/frames.c', 'v8/functions.c', 'v8/heap.c', 'v8/layout.c', 'v8/provider.c')
full_sources += files(
  'cpython/codes.c', 'cpython/placement.c', 'cpython/provider.c', 'cpython/qualified_names.c')
full_sources += files(
  'hotspot/code_cache.c', 'hotspot/flags.c', 'hotspot/instructions.c', 'hotspot/layout.c',
  'hotspot/memory.c', 'hotspot/methods.c', 'hotspot/provider.c', 'hotspot/step.c')
