# Checks for what the build needs, with errors that say how to get it.

# dtf_missing(WHAT DEBIAN_PACKAGES FEDORA_PACKAGES)
function(dtf_missing what debian fedora)
  message(FATAL_ERROR "dtf needs ${what}, which was not found. Install it, and try again:\n"
                      "  apt-get install ${debian}    # Debian, Ubuntu\n"
                      "  dnf install ${fedora}    # Fedora, RHEL\n")
endfunction()

# dtf_enable_language(LANGUAGE WHAT DEBIAN_PACKAGES FEDORA_PACKAGES)
macro(dtf_enable_language language what debian fedora)
  if(NOT CMAKE_${language}_COMPILER)
    include(CheckLanguage)
    check_language(${language})
    set(dtf_compiler "${CMAKE_${language}_COMPILER}")
    # What check_language caches would outlast the remedy, and lacks the arguments in CC="ccache gcc".
    unset(CMAKE_${language}_COMPILER)
    unset(CMAKE_${language}_COMPILER CACHE)
    if(NOT dtf_compiler)
      dtf_missing("${what}" "${debian}" "${fedora}")
    endif()
  endif()
  enable_language(${language})
endmacro()
