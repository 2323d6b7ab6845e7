anydma_add_test(p2pmem INTERNAL SOURCES p2pmem.c ../topology/machine.c
                WRAP glob64 open64 mmap64 ioctl)
