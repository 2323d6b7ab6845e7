anydma_add_backend()
