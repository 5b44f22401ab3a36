"""The mass of a chain's links, for a rollout in MuJoCo MJX."""

import os

import jax
import mujoco
import numpy as np
from mujoco import mjx


def build(point):
    geom = f'<geom type="capsule" size=".03" fromto="0 0 0 0 0 -.3" mass="{0.7 * point}"/>'
    link = f'<body pos="0 0 -.3"><joint axis="0 1 0" damping=".1"/>{geom}'
    world = f'<geom type="plane" size="5 5 .1" pos="0 0 -2"/>{link * 3}{"</body>" * 3}'
    xml = f"<mujoco><worldbody>{world}</worldbody></mujoco>"
    model = mjx.put_model(mujoco.MjModel.from_xml_string(xml))
    start = mjx.make_data(model).replace(qpos=np.float32([0.5, 0.2, 0.1]))

    @jax.jit
    def rollout(data):
        return jax.lax.scan(lambda d, _: (mjx.step(model, d), None), data, length=50)[0].qpos

    return lambda: rollout(start)


if __name__ == "__main__":
    print(np.ravel(build(int(os.environ["POINT"]))()).tolist())
