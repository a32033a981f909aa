cmake_minimum_required(VERSION 3.16.3...3.19.7 FATAL_ERROR)

project(PartVesselGen)

set(EXTENSION_CONTRIBUTORS "The PartVesselGen developers")
set(EXTENSION_DESCRIPTION "Extracts, measures, learns and generates 3D blood vessels. Research software, not a medical device.")
set(EXTENSION_CATEGORY "Vascular Modeling Toolkit")
set(EXTENSION_DEPENDS PyTorch SlicerVMTK)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(PartVesselGen)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
