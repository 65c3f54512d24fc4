/* On overlayfs, what stat() says of a file does not tell whether it is the one that was mapped. */
#pragma once

#include "base/file.h"
#include "process/region.h"

/* Both take an O_PATH descriptor of a candidate. */

/* Before Linux 6.8 a mapping has the inode of the layer's file, which stat() may not give. */
bool overlay_maps_as(int handle, const struct file_identity *identity, const struct region *region);

/* Writing to a lower file makes a copy with its inode number; the process keeps the original. */
bool overlay_was_replaced(int handle, const struct file_identity *identity,
                          const struct region *region);
