anydma_add_test(dmabuf INTERNAL THREADED SOURCES rules.c standin.c
                WRAP fstatfs64 lseek64 open64 mmap64 munmap ioctl)
anydma_add_test(dmabuf_kernel SOURCES kernel.c)
