"""Where to grasp and where to put, for LIBERO's tasks of the form "put one thing on or in another"."""

from itertools import product
from typing import Any

import numpy as np

from vla_guard.core.actions import Array
from vla_guard.core.layout import Grasp, Layout
from vla_guard.sim.arm import Arm

# All lengths are in metres. A wider item is pinched at its rim, this far inside it and this far down.
WIDEST_GRIP = 0.074
RIM_INSET, RIM_DEPTH = 0.012, 0.018
# A narrower one is gripped this far below its top, where it is within this of its narrowest.
GRIP_DEPTH, WIDTH_SLACK = 0.03, 0.008
# How far above the receiver's rim an item's base is let go, and how far above it the item is carried.
RELEASE_HEIGHTS = {"on": 0.002, "in": -0.05}
CARRY_CLEARANCE = 0.05
# An obstacle that reaches further than this into the hand costs no more.
DEEPEST_OBSTACLE = 0.05
YAWS = np.arange(12) * np.pi / 6
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
# The open hand's underside, from the point between its fingertips: (along the fingers' line, across, up).
_HAND = np.array(
    [(along, 0, -0.008) for along in (-0.048, 0.048)]
    + [(along, across, 0.033) for along in (-0.1, -0.05, 0, 0.05, 0.1) for across in (-0.03, 0.03)]
)


def pick_and_place(arm: Arm) -> Layout | None:
    """The poses that the scripted operator works from, or None if the task is not one pick and place."""
    env = arm.env
    (relation, *names), *more_goals = env.parsed_problem["goal_state"]
    if more_goals or relation not in RELEASE_HEIGHTS or names[0] not in env.objects_dict:
        return None
    item, target = env.objects_dict[names[0]], names[1]
    model = env.sim.model._model
    roots = model.body_rootid[model.geom_bodyid]
    robot = model.body(env.robots[0].robot_model.root_body).id
    solid = np.flatnonzero((model.geom_contype > 0) & (roots != robot))
    corners = _corners(env.sim, solid)
    own = roots[solid] == model.body(item.root_body).id
    points, centre = corners[own].reshape(-1, 3), arm.locate(item)
    above_base = centre[2] - points[:, 2].min()

    holder = env.object_sites_dict[target].parent_name if target in env.object_sites_dict else target
    receiver = env.get_object(holder)
    if not receiver:
        return None
    rim = corners[roots[solid] == model.body(receiver.root_body).id][..., 2].max()
    spot = env.object_states_dict[target].get_geom_state()["pos"]
    destination = np.array([*spot[:2], rim + above_base + RELEASE_HEIGHTS[relation]])
    grasps = _grasps(points, corners[~own].min(axis=1), corners[~own].max(axis=1))
    return arm.layout(item, grasps, destination, carry_height=rim + above_base + CARRY_CLEARANCE)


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
            position = np.array([*(middle[:2] + line * (width / 2 - RIM_INSET)), top - RIM_DEPTH])
        elif width < widths.min() + WIDTH_SLACK:
            position = np.array([*middle[:2], max(top - GRIP_DEPTH, middle[2])])
        else:
            continue
        turn = np.array([[*line, 0], [-line[1], line[0], 0], [0, 0, 1]])
        grasps.append(Grasp(position, float(yaw), _obstruction(position + _HAND @ turn, lows, highs)))
    return grasps


def _obstruction(hand: Array, lows: Array, highs: Array) -> float:
    """How far the boxes from `lows` to `highs` reach above the hand's points, summed over the points."""
    seen_from_above = hand[:, None, :2]
    over_a_box = ((seen_from_above > lows[:, :2]) & (seen_from_above < highs[:, :2])).all(axis=2)
    depths = np.where(over_a_box, highs[:, 2] - hand[:, 2:], 0)
    return float(depths.clip(0, DEEPEST_OBSTACLE).max(axis=1).sum())
