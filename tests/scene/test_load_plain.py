"""OBJ, PLY and STL files load correctly in every encoding and exporter dialect."""

import struct
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.scene.gltf_files import (
    compute_area_vectors,
    encode_png,
    get_file_objects,
    get_only_mesh,
    get_triangle_corners,
    load_at_origin,
)

# Every sample contains a square and an adjacent triangle, facing +Z.
POINTS = np.float32([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (2, 0, 0)])
FACES = [(0, 1, 2, 3), (1, 4, 2)]
TRIANGLES = POINTS[[(0, 1, 2), (0, 2, 3), (1, 4, 2)],]
OBJ_POINTS = "".join(f"v {x} {y} {z}\n" for x, y, z in POINTS)
OBJ = f"{OBJ_POINTS}f 1 2 3 4\nf 2 5 3\n"
STL_FROM_WORLD = np.float32([(1, 0, 0), (0, 0, 1), (0, -1, 0)])


def build_ply(
    ply_format="ascii",
    faces=FACES,
    points=POINTS,
    comment="none",
    vertex_properties="",
    face_properties="",
    face_values=(b"", b""),
):
    """`vertex_properties` and `face_properties` are extra header lines. `face_values` is appended to each face."""
    header = (
        f"ply\nformat {ply_format} 1.0\ncomment {comment}\nelement vertex {len(points)}\n"
        f"property float x\nproperty float y\nproperty float z\n{vertex_properties}"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\n{face_properties}end_header\n"
    ).encode()
    if ply_format == "ascii":
        rows = [" ".join(map(str, row)).encode() for row in [*points, *((len(row), *row) for row in faces)]]
        return header + b"".join(
            row + values + b"\n" for row, values in zip(rows, [b""] * 5 + [*face_values], strict=False)
        )
    byte_order = ">" if "big" in ply_format else "<"
    rows = [
        struct.pack(f"{byte_order}B{len(row)}i", len(row), *row) + values
        for row, values in zip(faces, face_values, strict=False)
    ]
    return header + np.asarray(points, f"{byte_order}f4").tobytes() + b"".join(rows)


def build_stl(is_binary):
    if is_binary:
        rows = (bytes(12) + np.float32(triangle).tobytes() + bytes(2) for triangle in TRIANGLES @ STL_FROM_WORLD)
        return b"solid, though binary".ljust(80) + struct.pack("<I", 3) + b"".join(rows)
    loops = ("".join(f"vertex {x} {y} {z}\n" for x, y, z in triangle) for triangle in TRIANGLES @ STL_FROM_WORLD)
    facets = "".join(f"facet normal 0 0 0\nouter loop\n{loop}endloop\nendfacet\n" for loop in loops)
    return f"solid part\n{facets}endsolid part\n".encode()


SAMPLES = {
    "plain.obj": OBJ.encode(),
    "windows.OBJ": b"\xef\xbb\xbf" + OBJ.replace("\n", "\r\n\r\n").encode(),
    "spaced.obj": ("  " + OBJ.replace(" ", " \t").replace("\n", " # usemtl f 1\n\t")).encode(),
    "latin.obj": f"# caf\xe9\no caf\xe9\n{OBJ}".encode("latin-1"),
    "continued.obj": OBJ.replace("f 1 2", "f 1 \\\n2").encode(),
    "relative.obj": b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf -4 -3 -2 -1\nv 2 0 0\nf -4 -1 -3\n",
    "mixed.obj": f"{OBJ_POINTS}vt 0\nvn 0 0 1\nf 1/1/1 2/1/1 3/1/1 4/1/1\nf 2//1 5//1 3//1".encode(),
    "comments.obj": ("# From C:\\Models\\\r\n" + OBJ.replace("\n", " # C:\\\n", 1)).encode(),
    "utf16.obj": OBJ.encode("utf-16"),
    "comma.obj": OBJ.replace(".", ",").encode(),
    "mac.obj": OBJ.replace("\n", "\r").encode(),
    "ascii.ply": build_ply(),
    "utf16.ply": build_ply().decode().encode("utf-16"),
    "comma.ply": build_ply().replace(b".0 ", b",0 "),
    "no-break.ply": build_ply().decode().replace(" ", "\xa0").encode(),
    "windows.ply": b"\xef\xbb\xbf" + build_ply().replace(b"\n", b"\r\n\r\n"),
    "binary.ply": build_ply("binary_little_endian"),
    "big.ply": build_ply("binary_big_endian"),
    "ascii.stl": build_stl(is_binary=False),
    "windows.STL": b"\xef\xbb\xbf" + build_stl(is_binary=False).replace(b"\n", b"\r\n").upper(),
    "comma.stl": build_stl(is_binary=False).replace(b".", b","),
    "utf16.stl": build_stl(is_binary=False).decode().encode("utf-16"),
    "binary.stl": build_stl(is_binary=True),
    "padded.stl": build_stl(is_binary=True) + b"\n",
}


def write_and_load(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return load_at_origin(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_file_variant_loads_the_same_geometry(tmp_path, name):
    scene = write_and_load(tmp_path / name, SAMPLES[name])
    assert sorted(get_triangle_corners(scene).tolist()) == sorted(TRIANGLES.tolist())
    mesh = get_only_mesh(scene)
    assert_allclose(
        mesh.normals @ get_file_objects(scene)[0].rest_from_object[:3, :3].T, [(0, 0, 1)] * len(mesh.normals)
    )


@given(st.lists(st.floats(0.2, 3), min_size=4, max_size=14), st.booleans(), st.integers(0, 2))
def test_a_concave_face_is_covered_exactly(tmp_path_factory, radii, is_clockwise, axis):
    step = 2 * np.pi / len(radii) * (-1 if is_clockwise else 1)
    outline = radii * np.exp(1j * step * np.arange(len(radii)))
    points = np.roll(np.column_stack([0 * outline.real, outline.real, outline.imag]), axis, axis=1)
    text = "".join(f"v {x} {y} {z}\n" for x, y, z in points) + "f " + " ".join(map(str, range(1, len(radii) + 1)))
    areas = compute_area_vectors(write_and_load(tmp_path_factory.getbasetemp() / "star.obj", text))[:, axis]
    expected = np.dot(radii, np.roll(radii, 1)) * np.sin(step) / 2
    assert (areas.sum(), np.abs(areas).sum()) == pytest.approx((expected, abs(expected)), rel=1e-4)


def test_generated_normals_are_smooth_at_shallow_angles_and_sharp_at_creases(tmp_path):
    bend = "v 0 0 0\nv 0 1 0\nv -1 0 -{0}\nv 1 0 -{0}\nf 1 2 3\nf 1 4 2"
    shallow, sharp = (get_only_mesh(write_and_load(tmp_path / "a.obj", bend.format(depth))) for depth in (0.2, 1))
    assert_allclose(shallow.normals[shallow.triangles[:, 0]], [(0, 0, 1)] * 2, atol=1e-6)
    assert_allclose(sharp.normals[sharp.triangles[:, 0]] * 2**0.5, [(-1, 0, 1), (1, 0, 1)], atol=1e-6)


def test_obj_objects_and_groups_are_named_and_keep_all_their_materials(tmp_path):
    (tmp_path / "a b.mtl").write_text("newmtl half red\nKd 0.5 0 0\nd 0.25\n")
    (tmp_path / "c.mtl").write_text("# Blender 4.2 MTL File\nnewmtl lamp\n\tKd 0.5 0 0\n\tKe 2 1 0\n")
    faces = "o desk\nusemtl half red\nf 1 2 3\nusemtl lamp\nf 1 3 4\ng leg\nf 2 5 3"
    desk, leg = get_file_objects(write_and_load(tmp_path / "a.obj", f"mtllib a b.mtl c.mtl\n{OBJ_POINTS}{faces}"))
    assert (desk.name, leg.name, leg.ancestors) == ("desk", "leg", ("desk",))
    glass, lamp = (mesh.material for mesh in desk.meshes)
    assert (glass.alpha_mode, glass.colour) == ("BLEND", pytest.approx((0.214, 0, 0, 0.25), abs=1e-3))
    assert (lamp.colour, lamp.emissive, leg.meshes[0].material) == ((0.5, 0, 0, 1), (2, 1, 0), lamp)


def test_obj_texture_options_and_opacity_map_are_applied(tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps" / "2 leaf.png").write_bytes(encode_png())
    (tmp_path / "holes.png").write_bytes(encode_png([[0], [200]]))
    lines = "newmtl leaf\nKd 0 0 0\nmap_Kd -s 2 3 1 -clamp on -o 0.5 maps\\2 leaf.png\nmap_d holes.png"
    (tmp_path / "a.mtl").write_text(lines)
    mesh = get_only_mesh(
        write_and_load(tmp_path / "a.obj", f"mtllib a.mtl\n{OBJ_POINTS}vt 1 1\nusemtl leaf\nf 1/1 2/1 3/1")
    )
    assert mesh.material.colour_texture.pixels.tolist() == [[[255, 0, 0, 0]], [[0, 0, 255, 200]]]
    assert (mesh.material.colour, mesh.material.alpha_mode) == ((1, 1, 1, 1), "MASK")
    assert mesh.material.colour_texture.wrap == ("clamp", "clamp")
    assert_allclose(mesh.uvs[:, :2], [(2.5, 3)] * 3)


@pytest.mark.parametrize(
    ("lines", "expected_message"), [("mtllib absent.mtl", "absent.mtl is missing"), ("usemtl oak", "oak")]
)
def test_missing_obj_materials_are_reported_by_name(tmp_path, caplog, lines, expected_message):
    assert len(get_triangle_corners(write_and_load(tmp_path / "a.obj", f"{lines}\n{OBJ}"))) == 3
    assert expected_message in caplog.text


def test_obj_vertex_colours_are_kept_when_some_vertices_have_none(tmp_path):
    mesh = get_only_mesh(write_and_load(tmp_path / "a.obj", "v 0 0 0 1 0.5 0\nv 1 0 0\nv 0 1 0\nf 1 2 3"))
    assert_allclose(mesh.colours * mesh.material.colour, [(1, 0.214, 0, 1), (1, 1, 1, 1), (1, 1, 1, 1)], atol=1e-3)


RGB_PROPERTIES = "property {0} red\nproperty {0} green\nproperty {0} blue\n"


@pytest.mark.parametrize(
    "data",
    [
        build_ply(points=[(*point, 255, 128, 0) for point in POINTS], vertex_properties=RGB_PROPERTIES.format("uchar")),
        build_ply(
            "binary_little_endian",
            points=[(*point, 1, 0.502, 0) for point in POINTS],
            vertex_properties=RGB_PROPERTIES.format("float"),
        ),
        build_ply(points=[(*point, 255, 128, 0) for point in POINTS], vertex_properties=RGB_PROPERTIES.format("float")),
        build_ply(face_properties=RGB_PROPERTIES.format("uchar"), face_values=[b" 255 128 0"] * 2),
        build_ply(
            "binary_little_endian",
            face_properties=RGB_PROPERTIES.format("uchar"),
            face_values=[bytes([255, 128, 0])] * 2,
        ),
    ],
    ids=["vertex", "vertex float", "float to 255", "face", "face binary"],
)
def test_ply_colours_become_linear(tmp_path, data):
    mesh = get_only_mesh(write_and_load(tmp_path / "a.ply", data))
    assert_allclose(mesh.colours * mesh.material.colour, [(1, 0.216, 0, 1)] * len(mesh.colours), atol=1e-3)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian"])
def test_ply_per_corner_uvs_are_loaded(tmp_path, ply_format, count):
    (tmp_path / "scan.png").write_bytes(encode_png())
    uvs = [POINTS[list(face), :2].ravel() / 2 for face in FACES]
    face_values = [f" {len(row)} {' '.join(map(str, row))}".encode() for row in uvs]
    if ply_format != "ascii":
        face_values = [bytes([len(row)]) + row.tobytes() for row in uvs]
    face_properties = "property list uchar float texcoord\n"
    data = build_ply(
        ply_format,
        FACES[:count],
        comment="TextureFile scan.png",
        face_properties=face_properties,
        face_values=face_values,
    )
    mesh = get_only_mesh(write_and_load(tmp_path / "a.ply", data))
    assert_allclose(mesh.uvs[:, :2], mesh.positions[:, :2] / 2)
    assert mesh.material.colour_texture.pixels.shape == (2, 1, 4)


def test_ply_polygons_of_mixed_sizes_are_read_even_when_they_average_to_the_first(tmp_path):
    data = build_ply("binary_little_endian", [*FACES, (0, 1, 4, 2, 3)], face_values=[b""] * 3)
    assert_allclose(compute_area_vectors(write_and_load(tmp_path / "a.ply", data)).sum(axis=0), (0, 0, 3))


def load_with_material(directory, lines, encoding="utf-8", name="a"):
    """Loads a triangle named `name`, whose material has the MTL statements `lines`."""
    (directory / "a.mtl").write_bytes(f"newmtl {name}\r\n{lines}\r\n".encode(encoding))
    text = f"mtllib a.mtl\n{OBJ_POINTS}vt 0 0\no {name}\nusemtl {name}\nf 1/1 2/1 3/1"
    return write_and_load(directory / "a.obj", text.encode(encoding))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["Tür", "baño", "fenêtre"])
def test_names_and_textures_are_resolved_in_any_common_encoding(tmp_path, encoding, name):
    (tmp_path / f"{name}.png").write_bytes(encode_png())
    scene = load_with_material(tmp_path, f"map_Kd {name}.png", encoding, name)
    assert get_file_objects(scene)[0].name == name
    assert get_only_mesh(scene).material.colour_texture.pixels.shape == (2, 1, 4)


def test_accented_names_stay_distinct_at_any_file_offset(tmp_path):
    text = f"{OBJ_POINTS}{'#' * 300_000}\no Tür\nf 1 2 3\no Tör\nf 2 5 3"
    assert [item.name for item in get_file_objects(write_and_load(tmp_path / "a.obj", text.encode("cp1252")))] == [
        "Tür",
        "Tör",
    ]


@pytest.mark.parametrize("line", ["Kd 1 0.502 0", "Kd 255 128 0", "Kd\xa0 1\xa00.502 0", "Kd 1,0 0,502 0,0"])
def test_mtl_colour_is_parsed_in_any_notation(tmp_path, line):
    assert_allclose(get_only_mesh(load_with_material(tmp_path, line)).material.colour, (1, 0.216, 0, 1), atol=1e-3)


@pytest.mark.parametrize(
    "reference", ["wood/Diffuse.PNG", "C:\\Users\\ann\\WOOD\\diffuse.png", "../old/wood/diffuse.png"]
)
def test_texture_in_a_matching_directory_takes_precedence_over_one_beside_the_scene(tmp_path, reference):
    (tmp_path / "Wood").mkdir()
    (tmp_path / "Wood" / "diffuse.png").write_bytes(encode_png([[7]]))
    (tmp_path / "diffuse.png").write_bytes(encode_png([[200]]))
    assert (
        get_only_mesh(load_with_material(tmp_path, f"map_Kd {reference}")).material.colour_texture.pixels[0, 0, 0] == 7
    )


@pytest.mark.parametrize(
    ("lines", "expected_unlit"),
    [("illum 0\nmap_Kd scan.png", True), ("illum 1\nmap_Kd scan.png", False), ("illum 0.0\nKd 1 0 0", False)],
)
def test_illum_0_is_unlit_only_with_a_texture(tmp_path, lines, expected_unlit):
    (tmp_path / "scan.png").write_bytes(encode_png())
    assert get_only_mesh(load_with_material(tmp_path, lines)).material.unlit == expected_unlit


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl"])
def test_small_mesh_at_geographic_coordinates_keeps_its_precision(tmp_path, suffix):
    offset = np.array((512_345.6, 5_412_345.6, 312.3))
    points = POINTS.astype(float) / 10 + offset
    rows = [" ".join(map(str, point)) for point in points]
    data = {
        "obj": "".join(f"v {row}\n" for row in rows) + "f 1 2 3",
        "ply": build_ply(faces=[(0, 1, 2)], points=points),
        "stl": "solid\nfacet\n" + "".join(f"vertex {row}\n" for row in rows[:3]) + "endfacet\nendsolid",
    }[suffix]
    write_and_load(path := tmp_path / f"a.{suffix}", data)
    scene = load_at_origin(path, start=tuple(offset), up="y")
    assert_allclose(get_triangle_corners(scene), TRIANGLES[:1] / 10, atol=1e-6)
    assert np.abs(get_file_objects(scene)[0].rest_from_object).max() < 2  # uploaded to the GPU as float32


def test_many_stl_solids_with_one_name_load_quickly_as_separate_objects(tmp_path):
    start_time_s = time.process_time()
    solids = get_file_objects(write_and_load(tmp_path / "a.stl", build_stl(is_binary=False) * 20_000))
    assert time.process_time() - start_time_s < 10
    assert (len(solids), solids[0].name, solids[-1].name) == (20_000, "part", "part (20000)")
    assert sorted(solids[-1].meshes[0].positions[:, 0]) == sorted(TRIANGLES[..., 0].ravel())


def test_a_ply_from_blender_has_z_up(tmp_path):
    scene = write_and_load(tmp_path / "a.ply", build_ply(comment="Created in Blender version 4.2"))
    assert_allclose(compute_area_vectors(scene).sum(axis=0), (0, 1.5, 0))
