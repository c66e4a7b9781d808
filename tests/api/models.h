#pragma once

#include <string>

// A model's bytes, from a line in the format of case files. Its own file keeps the library's classes apart
// from the wrapper's, which have the same names.
std::string model_from_case(const char* line);
