// dxc ARGUMENT... FILE
//
// As much of Microsoft's dxc command as the tests use, for a build of DXC that is only a library.
// It compiles the file, prints the errors and keeps no output.

#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "dxcapi.h"

int main(int count, char **words) {
    std::ifstream file(words[count - 1]);
    if (count < 2 || !file) {
        std::cerr << "dxc: the last argument must be a file that can be read\n";
        return 2;
    }
    const std::string text(std::istreambuf_iterator<char>(file), {});
    const DxcBuffer source{text.data(), text.size(), DXC_CP_UTF8};

    std::vector<std::wstring> wide;
    for (int index = 1; index < count; index++) {
        wide.emplace_back(words[index], words[index] + std::strlen(words[index]));
    }
    std::vector<LPCWSTR> arguments;
    for (const std::wstring &argument : wide) arguments.push_back(argument.c_str());

    IDxcCompiler3 *compiler;
    IDxcResult *result;
    HRESULT status;
    IDxcBlobEncoding *errors;
    if (FAILED(DxcCreateInstance(CLSID_DxcCompiler, IID_PPV_ARGS(&compiler))) ||
        FAILED(compiler->Compile(&source, arguments.data(), arguments.size(), nullptr, IID_PPV_ARGS(&result))) ||
        FAILED(result->GetStatus(&status)) || FAILED(result->GetErrorBuffer(&errors))) {
        std::cerr << "dxc: the library failed\n";
        return 2;
    }
    if (errors) std::cerr.write(static_cast<const char *>(errors->GetBufferPointer()), errors->GetBufferSize());
    return FAILED(status);
}
