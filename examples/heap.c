/* A gallery that decodes images, makes a thumbnail of each, and forgets to free their titles.
 *
 *     cc -O1 -g examples/heap.c -o app && ownperf record --heap -- ./app */
#include <stdlib.h>
#include <string.h>

enum {
    IMAGES = 2000,
    BATCH = 200,
    IMAGE_BYTES = 300000,
    THUMBNAIL_BYTES = 12000,
    TITLE_BYTES = 4000,
};

struct image {
    char *pixels, *thumbnail, *title;
} images[IMAGES];

__attribute__((noinline)) static char *decode(void)
{
    char *pixels = malloc(IMAGE_BYTES);
    return pixels ? memset(pixels, 1, IMAGE_BYTES) : NULL;
}

__attribute__((noinline)) static void load(struct image *image)
{
    image->pixels = decode();
    image->title = calloc(1, TITLE_BYTES);
}

__attribute__((noinline)) static void shrink(struct image *image)
{
    image->thumbnail = malloc(THUMBNAIL_BYTES);
    if (image->thumbnail && image->pixels)
        memcpy(image->thumbnail, image->pixels, THUMBNAIL_BYTES);
    free(image->pixels);
}

int main(void)
{
    for (struct image *batch = images; batch < images + IMAGES; batch += BATCH) {
        for (int i = 0; i < BATCH; i++)
            load(&batch[i]);
        for (int i = 0; i < BATCH; i++)
            shrink(&batch[i]);
    }
    for (int i = 0; i < IMAGES; i++)
        free(images[i].thumbnail);
}
