"""DICOM files as scanners and segmentation programs write them."""

import highdicom
import numpy as np
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file
from pydicom.dataset import FileMetaDataset
from pydicom.sr.codedict import codes

LPS = np.array([-1, -1, 1])
STUDY = "1.2.3"


def dataset_of(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def header(sop_class, number, **attributes):
    """What every file of series `number` has."""
    study = attributes.pop("StudyInstanceUID", STUDY)
    dataset = dataset_of(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=study,
        SeriesInstanceUID=f"{study}.{number}",
        SeriesNumber=number,
        PatientName="Doe^Jane",
        PatientID="MRN4711",
        Modality="CT",
    )
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def with_pixels(dataset, values):
    dataset.set_pixel_data(np.ascontiguousarray(values, np.uint16), "MONOCHROME2", 16, generate_instance_uid=False)
    return dataset


def plane(volume):
    directions = (volume.axes_mm / volume.spacing_mm[:, None] * LPS)[:0:-1]
    return {
        "ImageOrientationPatient": directions.ravel().round(6).tolist(),
        "PixelSpacing": volume.spacing_mm[1:].round(6).tolist(),
    }


def position(volume, index, decimals=5):
    return (volume.to_mm(np.array([index, 0, 0])) * LPS).round(decimals).tolist()


def slices_of(volume, number=3, decimals=5, first_instance=1, **attributes):
    """A classic CT series of a volume in Hounsfield units."""
    attributes |= plane(volume) | {"RescaleSlope": 1, "RescaleIntercept": -1024}
    slices = []
    for index, values in enumerate(volume.labels):
        own = {"ImagePositionPatient": position(volume, index, decimals), "InstanceNumber": first_instance + index}
        slices.append(with_pixels(header(uid.CTImageStorage, number, **attributes, **own), values + 1024))
    return slices


def enhanced_of(phases, number=3):
    """An enhanced CT of volumes by their percentage of the cycle. Its frames are shuffled, and differ in rescale."""
    places = [(percent, index) for percent, volume in phases.items() for index in range(len(volume.labels))]
    groups, frames = [], []
    for percent, index in np.random.default_rng(0).permutation(places).tolist():
        volume, intercept = phases[percent], -1024 - index
        frames.append((volume.labels[index] - intercept) * 2)
        groups.append(
            dataset_of(
                PlanePositionSequence=[dataset_of(ImagePositionPatient=position(volume, index))],
                PixelValueTransformationSequence=[dataset_of(RescaleSlope=0.5, RescaleIntercept=intercept)],
                CardiacSynchronizationSequence=[dataset_of(NominalPercentageOfCardiacPhase=percent)],
            )
        )
    shared = dataset_of(
        PlaneOrientationSequence=[dataset_of(ImageOrientationPatient=plane(volume)["ImageOrientationPatient"])],
        PixelMeasuresSequence=[dataset_of(PixelSpacing=plane(volume)["PixelSpacing"])],
    )
    dataset = header(uid.EnhancedCTImageStorage, number)
    dataset.update({"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": groups})
    return with_pixels(dataset, frames)


def paperwork():
    """A dose report, and a dose sheet as a screenshot."""
    report = header(uid.XRayRadiationDoseSRStorage, 501, Modality="SR")
    return [report, with_pixels(header(uid.SecondaryCaptureImageStorage, 502), np.eye(8))]


def save(datasets, folder, prefix="IM"):
    """Write files without extensions, under names that are not in order. Return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{number}" for number in np.random.default_rng(0).permutation(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def write_dicom_seg(path, volume, names, kind="BINARY", types=None):
    """A segmentation whose segments are the volume's values from 1. `types` gives the codes of some, by name."""
    tissue = codes.SCT.Tissue
    described = [
        highdicom.seg.SegmentDescription(number, name, tissue, (types or {}).get(name, tissue), "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    scan = highdicom.imread(get_testdata_file("CT_small.dcm", download=False))
    affine = (np.diag([*LPS, 1]) @ volume.affine)[:, [2, 1, 0, 3]]
    array = highdicom.Volume(volume.labels, affine, "PATIENT", scan.FrameOfReferenceUID)
    new = highdicom.UID
    highdicom.seg.Segmentation([scan], array, kind, described, new(), 1, new(), 1, "a", "b", "c", "d").save_as(path)
