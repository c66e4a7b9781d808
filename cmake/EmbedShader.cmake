# Writes the words of the SPIR-V file MODULE to MODULE.inc, as a C++ initialiser list.
file(READ ${MODULE} bytes HEX)
string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1,\n" words "${bytes}")
file(WRITE ${MODULE}.inc "${words}")
