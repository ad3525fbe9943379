/* Usage: bare TRACE IMAGE ADDRESS
 * The least that decodes: libipt's block decoder with no options. Prints the instructions' number.
 */
#include <fcntl.h>
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int fd = argc == 4 ? open(argv[1], O_RDONLY) : -1;
    size_t size = lseek(fd, 0, SEEK_END);
    uint8_t *trace = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (trace == MAP_FAILED)
        return 1;
    struct pt_config config = {
        sizeof config,         trace,         trace + size,  .cpuid_0x15_eax = 2,
        .cpuid_0x15_ebx = 200, .mtc_freq = 3, .nom_freq = 20};
    config.errata.bdm70 = 1; /* the trace begins as real ones do */
    struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
    struct pt_image_section_cache *sections = pt_iscache_alloc(NULL);
    pt_iscache_set_limit(sections, UINT64_MAX);
    int id = pt_iscache_add_file(sections, argv[2], 0, UINT32_MAX, strtoull(argv[3], NULL, 0));
    pt_image_add_cached(pt_blk_get_image(decoder), sections, id, NULL);

    unsigned long long instructions = 0;
    int status = pt_blk_sync_forward(decoder);
    while (status >= 0) {
        struct pt_event event;
        struct pt_block block;
        if (status & pts_event_pending) {
            status = pt_blk_event(decoder, &event, sizeof event);
        } else {
            status = pt_blk_next(decoder, &block, sizeof block);
            instructions += block.ninsn;
        }
    }
    printf("%llu\n", instructions);
    return status != -pte_eos;
}
