# One program per behaviour. test_unit.py runs every build/tests/**/test-* that it finds.
foreach name : ['options']
  executable('test-' + name, name + '.c', include_directories: test_include,
             link_with: core_internal)
endforeach

if get_option('command')
  foreach name : ['history', 'json_writer', 'table', 'unit_series', 'plain_rules',
                  'code_map', 'cpu_ledger', 'map', 'ring', 'stacks', 'symtab', 'unwind']
    executable('test-' + name, name + '.c', include_directories: test_include,
               link_with: [full_internal, core_internal], dependencies: [full_deps, jansson])
  endforeach
endif
