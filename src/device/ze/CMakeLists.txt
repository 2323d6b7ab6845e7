anydma_add_backend(HEADER level_zero/ze_api.h)
