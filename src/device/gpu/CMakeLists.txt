# Not a back end itself: the cuda and hip back ends are both built on these files.
file(GLOB files CONFIGURE_DEPENDS *.c)
target_sources(anydma_objects PRIVATE ${files})
