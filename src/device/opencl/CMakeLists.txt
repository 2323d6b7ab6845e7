anydma_add_backend(HEADER CL/cl.h)
