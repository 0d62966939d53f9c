// Sequential JPEG files to RGBx windows, with libjpeg-turbo's exact pixels. The kernels run in this order:
//
//   jpeg_tables      a block for each component  builds its Huffman tables
//   jpeg_count       a block for each part       counts the scan's data bytes and restart markers
//   jpeg_unstuff     a block for each part       copies the scan without its stuffing and markers
//   jpeg_guess       a thread for each piece     finds the states that it may start in, and where they lead
//   jpeg_settle      a block for each file       picks the true states, and sums blocks and DC values over the pieces
//   jpeg_locate      a thread for each piece     checks the scan, and notes where each block of the window starts
//   jpeg_transform   a thread for each 8x8 block decodes its coefficients, and runs the inverse DCT
//   jpeg_colour      a thread for four pixels    upsamples the chroma, and converts to RGB
//
// No block ever waits for another. The host has checked the headers; the scans may hold anything. Whatever libjpeg
// might read in another way gives the file a status, and the later kernels pass it over.
#include "jpeg_unstuff.cuh"
#include "jpeg_settle.cuh"
#include "jpeg_locate.cuh"
#include "jpeg_transform.cuh"
#include "jpeg_colour.cuh"
