/* Any bytes of a JVM's memory change between samples, which have any registers and stack. */
#include "fuzz/collecting.h"
#include "languages/java_image.h"
#include "os/clock.h"

enum {
    VERSION = 'v', /* make the image anew */
    WRITE = 'w',   /* an offset in the image, and bytes */
    SAMPLE = 's',
    WAIT = 't',
    END = 'e',
};

static void write_image(struct cursor in)
{
    const size_t offset = take_value(&in, uint16_t) % sizeof image;
    cursor_copy(&in, (char *)&image + offset, MIN(cursor_left(&in), sizeof image - offset));
}

static void take_sample(struct collecting *c, struct cursor in)
{
    const struct java_sample sample = take_value(&in, struct java_sample);
    collector_set_time(c->collector, image_now + 1);
    image_now += NS_PER_MS;
    image_take_sample(c->collector, c->process, &sample);
}

static bool run(struct cursor input)
{
    struct collecting c = collecting_begin();
    c.collector->system = &image_system;
    image_now = c.collector->out.time;
    image_build(17);
    image_follow(c.collector, c.process);
    for (struct part p; next_part(&input, &p);) {
        if (p.tag == VERSION)
            image_build(take_value(&p.bytes, uint8_t));
        else if (p.tag == WRITE)
            write_image(p.bytes);
        else if (p.tag == SAMPLE)
            take_sample(&c, p.bytes);
        else if (p.tag == WAIT)
            image_now += take_value(&p.bytes, uint32_t);
        else if (p.tag == END)
            image_is_gone = true;
    }
    bool named = collecting_has_function(&c, "Work.main");
    collecting_end(&c);
    return named;
}

/* Bytes as they are, for mutations to change. */
static void seed_write(const void *in_image, size_t size)
{
    SEED_PART(WRITE, uint16_t, address_of(in_image) - IMAGE_ADDRESS);
    seed_more(in_image, size);
}

static void seed_samples(void)
{
    struct java_sample sample = image_sample(16);
    seed_part(SAMPLE, &sample, sizeof sample);
    for (int block = 0; block < NMETHOD_BLOCK; block++) {
        sample.registers[REGISTER_PC] = code_of(block) + 4;
        sample.registers[REGISTER_FP] = JAVA_STACK + 8 * INTERPRETED_FP;
        seed_part(SAMPLE, &sample, sizeof sample);
    }
}

static void sow(void)
{
    for (uint8_t version = 17; version <= 25; version += 4) {
        image_build(version);
        SEED_PART(VERSION, uint8_t, version);
        seed_write(&image, offsetof(struct image, methods));
        seed_write(image.fields, sizeof image.fields + sizeof image.types);
        seed_samples();
        seed_end();

        SEED_PART(VERSION, uint8_t, version);
        seed_write(&image.methods[MAIN], sizeof *image.methods);
        seed_write(&image.blocks[NMETHOD_BLOCK].blob, sizeof(struct image_blob));
        seed_samples();
        SEED_PART(WAIT, uint32_t, 3 * NS_PER_S);
        set_nmethod(2, INNER, OUTER);
        seed_write(&image.blocks[NMETHOD_BLOCK].blob, sizeof(struct image_blob));
        seed_samples();
        seed_part(END, "", 0);
        seed_samples();
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 3000};
