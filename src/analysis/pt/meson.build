libipt = cc.find_library('ipt', has_headers: 'intel-pt.h', required: get_option('libipt'))
if libipt.found()
  full_sources += files('blocks.c', 'decode.c', 'image.c', 'matcher.c', 'plan.c', 'stream.c',
                        'tree.c', 'walk.c')
  full_deps += libipt
endif
