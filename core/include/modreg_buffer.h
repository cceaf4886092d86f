/* modreg: descriptors of your own, and sealed buffers, on Linux.
 *
 * A sealed buffer is a file in memory that nothing can change. Pass it as a value of type h, and the
 * other side maps it without a copy, also in another process.
 *
 * Define _GNU_SOURCE before any #include. Each function that fails sets errno.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef MODREG_BUFFER_H
#define MODREG_BUFFER_H

#ifndef _GNU_SOURCE
#error "modreg_buffer.h needs _GNU_SOURCE: define it before the first #include"
#endif

#include "modreg.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MODREG_SEALS_ (F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW)

MODREG_INLINE_ int modreg_errno_(int code) {
    errno = code;
    return -1;
}

MODREG_INLINE_ int modreg_close_failed_(int fd, int code) {
    close(fd);
    return modreg_errno_(code);
}

/* A descriptor of your own for an argument or a result, or -1. The host closes a result's at once. */
MODREG_INLINE_ int modreg_take_fd(modreg_value value) {
    int own = fcntl(modreg_fd_of(value), F_DUPFD_CLOEXEC, 3), code = errno;
    modreg_release_fd(value);
    return own < 0 ? modreg_errno_(code) : own;
}

/* A buffer that is being written in place. */
typedef struct modreg_buffer {
    void *bytes;
    size_t length;
    int fd;
} modreg_buffer;

/* Makes `length` zeros at buffer->bytes. Gives 0, or -1. Always go on to modreg_buffer_seal. */
MODREG_INLINE_ int modreg_buffer_begin(modreg_buffer *buffer, size_t length) {
    /* 8 is MFD_NOEXEC_SEAL, which kernels before 6.3 do not know and later ones may need. */
    int fd = memfd_create("modreg", MFD_CLOEXEC | MFD_ALLOW_SEALING | 8u), code = 0;
    void *bytes = NULL;
    if (fd < 0) fd = memfd_create("modreg", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0) return -1;
    if (length > 0) {
        do code = posix_fallocate(fd, 0, (off_t)length);
        while (code == EINTR);
        if (code != 0) return modreg_close_failed_(fd, code);
        bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (bytes == MAP_FAILED) return modreg_close_failed_(fd, errno);
        madvise(bytes, length, MADV_DONTFORK);
    }
    buffer->bytes = bytes;
    buffer->length = length;
    buffer->fd = fd;
    return 0;
}

/* Ends the writing. Gives the descriptor, which is yours to close, or -1. */
MODREG_INLINE_ int modreg_buffer_seal(modreg_buffer *buffer) {
    if (buffer->length > 0) munmap(buffer->bytes, buffer->length);
    buffer->bytes = NULL;
    buffer->length = 0;
    if (fcntl(buffer->fd, F_ADD_SEALS, MODREG_SEALS_ | F_SEAL_SEAL) != 0) return modreg_close_failed_(buffer->fd, errno);
    return buffer->fd;
}

/* The descriptor of a sealed copy of these bytes, which is yours to close, or -1. */
MODREG_INLINE_ int modreg_buffer_of(const void *bytes, size_t length) {
    modreg_buffer buffer;
    if (modreg_buffer_begin(&buffer, length) != 0) return -1;
    if (length > 0) __builtin_memcpy(buffer.bytes, bytes, length);
    return modreg_buffer_seal(&buffer);
}

/* The bytes of a sealed buffer. They stay until modreg_unmap, also after the descriptor is closed. */
typedef struct modreg_mapping {
    const unsigned char *bytes;
    size_t length;
} modreg_mapping;

MODREG_INLINE_ void modreg_unmap(modreg_mapping *mapping) {
    if (mapping->length > 0) munmap((void *)(uintptr_t)mapping->bytes, mapping->length);
    mapping->bytes = NULL;
    mapping->length = 0;
}

/* Maps a sealed buffer of at most `limit` bytes. Its maker cannot change them, and reading them never
 * faults. Gives 0, or -1: with EINVAL if it is no sealed buffer, and with EFBIG past the limit. */
MODREG_INLINE_ int modreg_map(int fd, size_t limit, modreg_mapping *mapping) {
    struct stat status;
    struct statfs system;
    int seals = fcntl(fd, F_GET_SEALS), code = 0;
    void *bytes;
    mapping->bytes = NULL;
    mapping->length = 0;
    /* The number is that of tmpfs. A file of huge pages has seals too, and faults when none is left. */
    if (seals < 0 || (seals & MODREG_SEALS_) != MODREG_SEALS_ || fstatfs(fd, &system) != 0 || system.f_type != 0x01021994)
        return modreg_errno_(EINVAL);
    if (fstat(fd, &status) != 0) return -1;
    if ((uint64_t)status.st_size > limit) return modreg_errno_(EFBIG);
    if (status.st_size == 0) return 0;
    bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) return -1;
    mapping->bytes = (const unsigned char *)bytes;
    mapping->length = (size_t)status.st_size;
    /* Reading a hole may fault. 22 is MADV_POPULATE_READ, which fills them, and came with Linux 5.14. */
    if (madvise(bytes, mapping->length, 22) != 0 && (code = errno) == EINVAL) {
        off_t position = lseek(fd, 0, SEEK_CUR);
        code = lseek(fd, 0, SEEK_HOLE) == status.st_size ? 0 : ENODATA;
        lseek(fd, position, SEEK_SET);
    }
    if (code == 0) return 0;
    modreg_unmap(mapping);
    return modreg_errno_(code);
}

#endif
