#include "collect/providers/list.h"

#include "base/scope.h"

extern const struct provider_ops go_provider, runtime_api_provider, jit_files_provider;
extern const struct provider_ops cpython_provider, hotspot_provider, v8_provider;

int providers_add_all(struct collector *collector)
{
    static const struct provider_ops *const all[] = {
        &go_provider,
        &runtime_api_provider,
        &cpython_provider,
        &hotspot_provider,
        &v8_provider,
        /* This one comes last, since it answers for all generated code that is left. */
        &jit_files_provider,
    };
    int err = 0;
    for (size_t i = 0; !err && i < COUNT_OF(all); i++)
        err = providers_add(collector, all[i]);
    return err;
}
