"""Where to grasp and where to put, for LIBERO's tasks of the form "put one thing on or in another"."""

from itertools import product
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.handoff.layout import Grasp, Layout
from vla_guard.sim.arm import Arm

WIDEST_GRIP, RIM_DEPTH, GRIP_DEPTH = 0.074, 0.018, 0.03
YAWS = np.arange(12) * np.pi / 6
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
# The open hand's underside, from the point between its fingertips: (along the fingers' line, across, up).
_HAND = np.array(
    [(along, 0, -0.008) for along in (-0.048, 0.048)]
    + [(along, across, 0.033) for along in (-0.1, -0.05, 0, 0.05, 0.1) for across in (-0.03, 0.03)]
)


def pick_and_place(arm: Arm) -> Layout | None:
    """None for a task of any other form."""
    env = arm.env
    (relation, *names), *more_goals = env.parsed_problem["goal_state"]
    if more_goals or relation not in ("on", "in") or names[0] not in env.objects_dict:
        return None
    item, target = env.objects_dict[names[0]], names[1]
    model = env.sim.model._model
    roots = model.body_rootid[model.geom_bodyid]
    solid = np.flatnonzero(
        (model.geom_contype > 0) & (roots != model.body(env.robots[0].robot_model.root_body).id)
    )
    corners = _corners(env.sim, solid)
    own = roots[solid] == model.body(item.root_body).id
    points, centre = corners[own].reshape(-1, 3), arm.locate(item)
    above_base = centre[2] - points[:, 2].min()

    holder = env.object_sites_dict[target].parent_name if target in env.object_sites_dict else target
    if not (receiver := env.get_object(holder)):
        return None
    rim = corners[roots[solid] == model.body(receiver.root_body).id][..., 2].max()
    spot = env.object_states_dict[target].get_geom_state()["pos"]
    destination = np.array([*spot[:2], rim + above_base + (0.002 if relation == "on" else -0.05)])
    grasps = _grasps(points, corners[~own].min(axis=1), corners[~own].max(axis=1))
    return arm.layout(item, grasps, destination, carry_height=rim + above_base + 0.05)


def _corners(sim: Any, geoms: Array) -> Array:
    """(geoms, 8, 3): each shape's bounding box in world coordinates."""
    boxes, data = sim.model._model.geom_aabb[geoms], sim.data._data
    local = boxes[:, None, :3] + _CORNERS * boxes[:, None, 3:]
    return local @ data.geom_xmat[geoms].reshape(-1, 3, 3).transpose(0, 2, 1) + data.geom_xpos[geoms, None]


def _grasps(points: Array, lows: Array, highs: Array) -> list[Grasp]:
    """Across the item where it fits the hand, or else on its rim. The cost grows with what is in the way."""
    middle, top = (points.min(axis=0) + points.max(axis=0)) / 2, points[:, 2].max()
    lines = np.column_stack([np.cos(YAWS), np.sin(YAWS)])
    widths = np.ptp(points[:, :2] @ lines.T, axis=0)
    grasps = []
    for yaw, line, width in zip(YAWS, lines, widths):
        if widths.min() > WIDEST_GRIP:
            position = np.array([*(middle[:2] + line * (width / 2 - 0.012)), top - RIM_DEPTH])
        elif width < widths.min() + 0.008:
            position = np.array([*middle[:2], max(top - GRIP_DEPTH, middle[2])])
        else:
            continue
        hand = position + _HAND @ np.array([[*line, 0], [-line[1], line[0], 0], [0, 0, 1]])
        over = ((hand[:, None, :2] > lows[:, :2]) & (hand[:, None, :2] < highs[:, :2])).all(axis=2)
        blocked = np.where(over, highs[:, 2] - hand[:, 2:], 0).clip(0, 0.05).max(axis=1).sum()
        grasps.append(Grasp(position, float(yaw), float(blocked)))
    return grasps
