"""The few fields of XPlane and HLO that are read, by their numbers. All others are skipped, and so reach no report.

Texts are declared as bytes, so that one which is not UTF-8 costs nothing else.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is `number name type`. A `*` before the type makes it repeated.
_MESSAGES = {
    "Space": "1 planes *Plane, 2 errors *bytes, 3 warnings *bytes",
    "Plane": "2 name bytes, 3 lines *Line, 4 event_metadata *Entry, 5 stat_metadata *Entry, 6 stats *bytes",
    "Entry": "1 key int64, 2 value Metadata",
    "Metadata": "2 name bytes, 5 stats *Blob",
    "Blob": "1 metadata_id int64, 6 content bytes",
    "Line": "1 id int64, 2 name bytes, 3 timestamp_ns int64, 4 events *bytes",  # `xplane.py` has their fields
    "Hlo": "1 module Module",
    "Module": "3 computations *Computation, 15 device_assignment Assignment, 17 stack_frames StackFrames",
    "Assignment": "3 partitions *Ids",
    "Ids": "1 ids *int64",
    "StackFrames": "1 files *bytes, 2 functions *bytes, 3 locations *Location, 4 frames *Frame",
    "Location": "1 file int64, 2 function int64, 3 line int64",
    "Frame": "1 location int64, 2 parent int64",
    "Computation": "2 instructions *Instruction, 5 id int64, 6 root_id int64",
    "Instruction": (
        "1 name bytes, 2 opcode bytes, 3 shape Shape, 7 metadata Source, 9 parameter_number int64, 15 window Window, "
        "16 convolution Convolution, 28 target bytes, 30 dot Dot, 35 id int64, 36 operand_ids *int64, "
        "38 called_ids *int64, 43 backend_config bytes, 49 groups *Ids, 51 precision Precision, "
        "87 group_list GroupList, 90 ragged_dot RaggedDot, 92 iota_groups IotaGroups, 93 mesh_groups MeshGroups"
    ),
    "Shape": "2 element_type int64, 3 dimensions *int64, 4 members *Shape",
    "Source": "2 scope bytes, 3 file bytes, 4 line int64, 15 frame int64",
    "Dot": "1 lhs_contracting *int64, 2 rhs_contracting *int64, 3 lhs_batch *int64, 4 rhs_batch *int64",
    "RaggedDot": "1 dot Dot, 3 rhs_group *int64",
    "Precision": "1 operands *int64, 2 algorithm int64",
    "Window": "1 dimensions *WindowDimension",
    "WindowDimension": "1 size int64, 2 stride int64, 3 padding int64, 5 dilation int64, 6 input_dilation int64",
    "Convolution": (
        "3 kernel_input_feature int64, 9 output_batch int64, 10 output_feature int64, "
        "11 input_spatial *int64, 12 output_spatial *int64"
    ),
    "GroupList": "1 groups *Ids, 2 iota_groups IotaGroups",
    "IotaGroups": "2 group_size int64, 3 reshape *int64, 4 transpose *int64",
    "MeshGroups": "1 mesh Mesh, 2 axes *AxisReference",
    "Mesh": "1 axes *Axis, 2 device_ids *int64, 3 order MeshOrder",
    "MeshOrder": "1 reshape *int64, 2 transpose *int64",
    "Axis": "2 size int64",
    "AxisReference": "1 index int64, 2 part AxisPart",
    "AxisPart": "1 pre_size int64, 2 size int64",
}


def _message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    scalars = {"int64": field.TYPE_INT64, "bytes": field.TYPE_BYTES}
    file = descriptor_pb2.FileDescriptorProto(name="tracelens_jax.proto")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for number, name, kind in map(str.split, fields.split(",")):
            element = kind.removeprefix("*")
            declared.field.add(
                name=name,
                number=int(number),
                label=field.LABEL_OPTIONAL if kind == element else field.LABEL_REPEATED,
                type=scalars.get(element, field.TYPE_MESSAGE),
                type_name=None if element in scalars else f".{element}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


MESSAGES = _message_classes()


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")
