// CUDA graphs whose nodes take new arguments after instantiation.
#pragma once

#include "graph/executable_graph.hpp"
#include "graph/graph.hpp"
