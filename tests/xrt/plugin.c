/* Stands for a driver plug-in of XRT. Only the name of its file matters. */
const int driver_plugin = 1;
