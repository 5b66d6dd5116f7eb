#include <iostream>

int GetNvccMajorVersion();

// Since GCC 13, <iostream> references a GLIBCXX_3.4.32 symbol, so this program
// neither links nor starts with GCC 12's libstdc++.
int main() { std::cout << "nvcc " << GetNvccMajorVersion() << "\n"; }
