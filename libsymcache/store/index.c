#include "store/index.h"

#include <errno.h>
#include <xxhash.h>

#include "base/file.h"

static const uint8_t padding[INDEX_ALIGNMENT];

static size_t padding_after(uint64_t size)
{
    return -size % INDEX_ALIGNMENT;
}

static uint64_t header_checksum(const struct index_header *header)
{
    return XXH3_64bits(header, offsetof(struct index_header, checksum));
}

void index_draft_free(struct index_draft *draft)
{
    for (size_t i = 0; i < PIECE_COUNT; i++)
        buffer_free(&draft->pieces[i]);
}

int index_finish(struct index_draft *draft, struct index *index)
{
    struct index_header *header = &draft->header;
    memcpy(header->magic, INDEX_MAGIC, sizeof(header->magic));
    header->version = INDEX_VERSION;
    for (size_t i = 0; i < PIECE_COUNT; i++) {
        const struct buffer *piece = &draft->pieces[i];
        if (piece->failed)
            return -ENOMEM;
        header->pieces[i].size = piece->count;
        header->pieces[i].checksum = XXH3_64bits(piece->items, piece->count);
        index->pieces[i] = (struct bytes){piece->items, piece->count};
    }
    header->checksum = header_checksum(header);
    index->header = *header;
    return 0;
}

uint64_t index_offset(const struct index_header *header, enum piece piece)
{
    uint64_t offset = sizeof(*header);
    for (size_t i = 0; i < piece; i++)
        offset += header->pieces[i].size + padding_after(header->pieces[i].size);
    return offset;
}

int index_check_header(const struct index_header *header, uint64_t size)
{
    if (memcmp(header->magic, INDEX_MAGIC, sizeof(header->magic)) != 0)
        return -EBADMSG;
    if (header->version != INDEX_VERSION)
        return header->version > INDEX_VERSION ? -ENOTSUP : -EBADMSG;
    for (size_t i = 0; i < PIECE_COUNT; i++) {
        if (header->pieces[i].size > size)
            return -EBADMSG;
    }
    const struct debug_reference *debug = &header->debug;
    bool is_sound =
        header->checksum == header_checksum(header) && index_offset(header, PIECE_COUNT) == size &&
        debug->build_id.size <= BUILD_ID_MAX_SIZE && !debug->link[sizeof(debug->link) - 1] &&
        header->pieces[PIECE_SEGMENTS].size <= ELF_MAX_SEGMENTS * sizeof(struct index_segment);
    return is_sound ? 0 : -EBADMSG;
}

void index_place(struct index *index, const uint8_t *stored)
{
    for (size_t i = 0; i < PIECE_COUNT; i++)
        index->pieces[i] =
            (struct bytes){stored + index_offset(&index->header, i), index->header.pieces[i].size};
}

bool index_piece_is_intact(const struct index *index, enum piece piece)
{
    return XXH3_64bits(index->pieces[piece].data, index->pieces[piece].size) ==
           index->header.pieces[piece].checksum;
}

bool index_is_intact(const struct index *index)
{
    for (size_t i = 0; i < PIECE_COUNT; i++) {
        if (!index_piece_is_intact(index, i))
            return false;
    }
    return true;
}

static struct index_header without_path(const struct index_header *header)
{
    struct index_header copy = *header;
    copy.pieces[PIECE_PATH] = (struct index_piece){0};
    copy.checksum = 0;
    return copy;
}

uint64_t index_content_hash(const struct index_header *header)
{
    struct index_header content = without_path(header);
    return header_checksum(&content);
}

/* By bytes: the checksums are no proof against a file that was made to collide. */
bool index_same_content(const struct index *a, const struct index *b)
{
    struct index_header a_header = without_path(&a->header), b_header = without_path(&b->header);
    if (memcmp(&a_header, &b_header, sizeof(a_header)) != 0)
        return false;
    for (size_t i = PIECE_PATH + 1; i < PIECE_COUNT; i++) {
        if (a->pieces[i].size &&
            memcmp(a->pieces[i].data, b->pieces[i].data, a->pieces[i].size) != 0)
            return false;
    }
    return true;
}

void index_append(const struct index *index, struct buffer *out)
{
    buffer_append(out, &index->header, sizeof(index->header));
    for (size_t i = 0; i < PIECE_COUNT; i++) {
        buffer_append(out, index->pieces[i].data, index->pieces[i].size);
        buffer_append(out, padding, padding_after(index->pieces[i].size));
    }
}

int index_write(const struct index *index, int fd)
{
    int error = file_write_all(fd, &index->header, sizeof(index->header));
    for (size_t i = 0; i < PIECE_COUNT && !error; i++) {
        error = file_write_all(fd, index->pieces[i].data, index->pieces[i].size);
        if (!error)
            error = file_write_all(fd, padding, padding_after(index->pieces[i].size));
    }
    return error;
}
