"""PointCloud2 messages, laid out as drivers do."""

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField


def cloud(points, frame="", kind="<f4", height=1, stamp_s=0):
    """Another field comes first, and each row is padded."""
    size = np.dtype(kind).itemsize
    rows = np.c_[np.full(len(points), 7.0), np.reshape(points, (-1, 3))].reshape(height, -1)
    data = np.c_[rows, np.zeros(height)].astype(kind)
    message = PointCloud2(height=height, width=len(points) // height, data=data.tobytes())
    message.point_step, message.row_step = 4 * size, data.shape[1] * size
    message.is_bigendian = kind.startswith(">")
    datatype = PointField.FLOAT32 if size == 4 else PointField.FLOAT64
    message.fields = [
        PointField(name=name, offset=index * size, datatype=datatype, count=1)
        for index, name in enumerate(["intensity", *"xyz"])
    ]
    message.header.frame_id, message.header.stamp.sec = frame, stamp_s
    return message
